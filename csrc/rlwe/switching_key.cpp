#include "rlwe/switching_key.hpp"

#include <algorithm>

#include "ring/random.hpp"

namespace fheformer {

Primes Gadget::primes() const {
  Primes all;
  for (const Primes& digit : digits) all = std::move(all) + digit;
  return std::move(all) + specials;
}

SwitchingKey make_switching_key(const Ring& ring, const Poly& from, const Secret& to,
                                const Gadget& gadget) {
  SwitchingKey key{gadget, SecretRandom().seed(), {}};
  for (const Primes& digit : gadget.digits) {
    Poly body = to.sample(UniformPoly(key.seed, key.bodies.size()), gadget.primes());
    ring.for_each_prime(digit, [&](size_t prime) {
      const Modulus& q = ring.modulus(prime);
      const u64* vectors[] = {body[prime], from[prime]};
      const u64 scalars[] = {1, ring.product(gadget.specials + gadget.unused, prime)};
      ring.kernels().combine(body[prime], {vectors, scalars, 2, q.bits}, ring.degree(), q);
    });
    key.bodies.push_back(std::move(body));
  }
  return key;
}

size_t key_size(const Gadget& gadget, const std::vector<u64>& values, size_t degree) {
  return sizeof(Seed) + gadget.digits.size() * packed_size(gadget.primes(), values, degree);
}

Bytes write_key(const Ring& ring, const SwitchingKey& key, Bytes out) {
  std::ranges::copy(key.seed, out.begin());
  out = out.subspan(sizeof(Seed));
  for (const Poly& body : key.bodies) out = pack(ring, body, key.gadget.primes(), out);
  return out;
}

SwitchingKey read_key(const Ring& ring, const Gadget& gadget, ConstBytes& in) {
  SwitchingKey key{gadget, read_seed(in), std::vector<Poly>(gadget.digits.size())};
  in = in.subspan(sizeof(Seed));
  for (Poly& body : key.bodies) in = unpack(ring, body, gadget.primes(), in);
  return key;
}

Seed read_seed(ConstBytes in) {
  Seed seed;
  std::copy_n(in.begin(), seed.size(), seed.begin());
  return seed;
}

}  // namespace fheformer
