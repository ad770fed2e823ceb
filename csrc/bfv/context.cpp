#include "bfv/context.hpp"

#include <algorithm>
#include <bit>

#include "ring/primes.hpp"

namespace fheformer::bfv {

Context::Context(Parameters chosen, const KernelSet& kernels, std::shared_ptr<ThreadPool> threads)
    : parameters(chosen), ring(chosen.degree(), all_primes(), kernels, std::move(threads)) {
  const size_t degree = ring.degree();
  const u64 root = negacyclic_root(plain_modulus(), degree);
  for (u64 power = 1; powers_.size() < 2 * degree; power = power * root % kPlainModulus)
    powers_.push_back(static_cast<std::uint32_t>(power));
  for (u64 exponent : {u64{1}, u64{2 * degree - 1}}) {
    for (size_t j = 0; j < degree / 2; ++j, exponent = exponent * 5 % (2 * degree)) {
      exponents_.push_back(static_cast<std::uint32_t>(exponent));
      positions_.push_back(
          static_cast<std::uint32_t>(reverse_bits(exponent / 2, std::countr_zero(degree))));
    }
  }
}

std::vector<i64> Context::interpolate(u64* values, u64 factor) const {
  ring.ntt(kPlainPrime).inverse(values, values, factor);
  std::vector<i64> coefficients(ring.degree());
  std::transform(values, values + ring.degree(), coefficients.begin(), centred);
  return coefficients;
}

Poly Context::phase(const std::vector<i64>& plaintext, size_t primes) const {
  Poly poly = ring.allocate(first_primes(primes));
  ring.for_each_prime(first_primes(primes), [&](size_t prime) {
    const Modulus& q = ring.modulus(prime);
    const u64 *limb = poly[prime], inverse = q.invert(kPlainModulus);
    ring.to_residues(poly[prime], plaintext.data(), ring.degree(), kPlainModulus, prime);
    ring.kernels().combine(poly[prime], {&limb, &inverse, 1, q.bits}, ring.degree(), q);
  });
  return poly;
}

}  // namespace fheformer::bfv
