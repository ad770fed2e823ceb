#include "ckks/serialization.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string>

#include "ring/bit_packing.hpp"

namespace fheformer {
namespace {

size_t poly_size(const Parameters& parameters, const Primes& primes) {
  size_t bits = 0;
  for (const size_t prime : primes) bits += std::bit_width(parameters.all_primes()[prime]);
  return parameters.degree() / 8 * bits;
}

}  // namespace

Seed read_seed(ConstBytes in) {
  Seed seed;
  std::copy_n(in.begin(), seed.size(), seed.begin());
  return seed;
}

void require_size(ConstBytes bytes, size_t expected) {
  if (bytes.size() == expected) return;
  throw std::invalid_argument("expected " + std::to_string(expected) + " bytes, found " +
                              std::to_string(bytes.size()));
}

size_t key_size(const Parameters& parameters, KeyId id, Basis basis) {
  const Gadget gadget = key_gadget(parameters, id, basis);
  return sizeof(Seed) + gadget.digits.size() * poly_size(parameters, gadget.primes());
}

void write_key(const Context& context, const SwitchingKey& key, Bytes out) {
  std::ranges::copy(key.seed, out.begin());
  out = out.subspan(sizeof(Seed));
  for (const Poly& body : key.bodies) out = pack(context.ring, body, key.gadget.primes(), out);
}

SwitchingKey read_key(const Context& context, KeyId id, Basis basis, ConstBytes in) {
  require_size(in, key_size(context.parameters, id, basis));
  SwitchingKey key{key_gadget(context.parameters, id, basis), read_seed(in), {}};
  in = in.subspan(sizeof(Seed));
  key.bodies.resize(key.gadget.digits.size());
  for (Poly& body : key.bodies) in = unpack(context.ring, body, key.gadget.primes(), in);
  return key;
}

size_t ciphertext_size(const Parameters& parameters, size_t primes, bool seeded) {
  if (primes < 1 || primes > parameters.low().size()) {
    throw std::invalid_argument("a ciphertext's prime count does not fit the parameters");
  }
  const size_t poly = poly_size(parameters, parameters.primes({primes, 0}));
  return poly + (seeded ? sizeof(Seed) : poly);
}

void write_ciphertext(const Context& context, const Ciphertext& ciphertext, size_t primes,
                      Bytes out) {
  if (primes > ciphertext.basis.low)
    throw std::invalid_argument("the ciphertext has too few primes");
  const Primes kept = context.parameters.primes({primes, 0});
  out = pack(context.ring, ciphertext.polys[0], kept, out);
  if (ciphertext.seed) {
    std::ranges::copy(*ciphertext.seed, out.begin());
  } else {
    pack(context.ring, ciphertext.polys[1], kept, out);
  }
}

Ciphertext read_ciphertext(const Context& context, size_t primes, bool seeded, ConstBytes in) {
  const Ring& ring = context.ring;
  require_size(in, ciphertext_size(context.parameters, primes, seeded));
  Ciphertext result{
      {}, {primes, 0}, context.parameters.scale(std::max(primes, kBasePrimes) - kBasePrimes)};
  const Primes kept = context.parameters.primes(result.basis);
  in = unpack(ring, result.polys[0], kept, in);
  if (!seeded) {
    unpack(ring, result.polys[1], kept, in);
    return result;
  }
  const UniformPoly mask(result.seed.emplace(read_seed(in)), 0);
  result.polys[1] = ring.allocate(kept);
  ring.for_each_prime(kept, [&](size_t prime) {
    mask.fill(result.polys[1][prime], 0, ring.degree(), prime, ring.modulus(prime));
  });
  return result;
}

}  // namespace fheformer
