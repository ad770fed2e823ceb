#include "rlwe/switching_key.hpp"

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
      const u64 scalars[] = {1, ring.product(gadget.specials, prime)};
      ring.kernels().combine(body[prime], {vectors, scalars, 2, q.bits}, ring.degree(), q);
    });
    key.bodies.push_back(std::move(body));
  }
  return key;
}

}  // namespace fheformer
