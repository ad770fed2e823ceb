#include "ckks/serialization.hpp"

#include <algorithm>
#include <stdexcept>

#include "ckks/compression.hpp"
#include "tfhe/decision.hpp"

namespace fheformer {

size_t key_size(const Parameters& parameters, KeyId id, Basis basis) {
  if (is_tables_key(id, basis)) return table_parameters(parameters).key_bytes();
  if (is_tfhe_key(id, basis)) {
    const tfhe::Parameters small = tfhe_parameters(parameters);
    return id == kTfheTraceKey
               ? tfhe::TraceKey::size(small)
               : tfhe::Decider::key_size(small, parameters.recipe().response_degree);
  }
  return key_size(key_gadget(parameters, id, basis), parameters.all_primes(), parameters.degree());
}

void write_key(const Context& context, const EvaluationKeys& keys, KeyId id, Bytes out) {
  if (id == kTablesKey) {
    keys.tables().write(context.tables(), out);
  } else if (is_tfhe_key(id, kLowest)) {
    std::ranges::copy(keys.tfhe(id), out.begin());
  } else {
    write_key(context.ring, keys.entries().at(id).key, out);
  }
}

void read_key(const Context& context, KeyId id, Basis basis, ConstBytes in, EvaluationKeys& keys) {
  if (keys.parameters() != context.parameters || keys.entries().contains(id))
    throw std::invalid_argument("the key is repeated, or for other parameters");
  require_size(in, key_size(context.parameters, id, basis));
  if (is_tables_key(id, basis)) {
    keys.insert(bfv::Keys(context.tables(), in));
  } else if (is_tfhe_key(id, basis)) {
    keys.insert(id, {in.begin(), in.end()});
  } else {
    keys.insert(id, basis, read_key(context.ring, key_gadget(context.parameters, id, basis), in));
  }
}

size_t ciphertext_size(const Parameters& parameters, size_t primes, bool seeded) {
  if (primes < 1 || primes > parameters.low().size()) {
    throw std::invalid_argument("a ciphertext's prime count does not fit the parameters");
  }
  const size_t poly =
      packed_size(parameters.primes({primes, 0}), parameters.all_primes(), parameters.degree());
  return poly + (seeded ? sizeof(Seed) : poly);
}

void write_ciphertext(const Context& context, const Ciphertext& ciphertext, size_t primes,
                      Bytes out) {
  if (primes > ciphertext.basis.low)
    throw std::invalid_argument("the ciphertext has too few primes");
  const Primes kept = context.parameters.primes({primes, 0});
  const auto host = context.on_host(ciphertext);
  out = pack(context.ring, host->polys[0], kept, out);
  if (ciphertext.seed) {
    std::ranges::copy(*ciphertext.seed, out.begin());
  } else {
    pack(context.ring, host->polys[1], kept, out);
  }
}

Ciphertext read_ciphertext(const Context& context, size_t primes, bool seeded, ConstBytes in) {
  const Ring& ring = context.ring;
  require_size(in, ciphertext_size(context.parameters, primes, seeded));
  const size_t base = context.parameters.recipe().base_primes;
  Ciphertext result{{}, {primes, 0}, context.parameters.scale(std::max(primes, base) - base)};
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
