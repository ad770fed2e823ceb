#include "rlwe/secret.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "ring/random.hpp"

namespace fheformer {
namespace {

std::vector<i64> spread_out(const std::vector<i64>& own, size_t degree) {
  std::vector<i64> wide(degree);
  for (size_t i = 0; i < own.size(); ++i) wide[i * (degree / own.size())] = own[i];
  return wide;
}

}  // namespace

Secret Secret::generate(const Ring& ring, const Primes& primes, bool insecure) {
  return {ring, SecretKind::kDense, SecretRandom().ternary(ring.degree()), primes, insecure};
}

Secret Secret::generate_sparse(const Ring& ring, size_t weight, const Primes& primes,
                               bool insecure) {
  if (weight > ring.degree() || (weight < kLeastSparseWeight && !insecure))
    throw std::invalid_argument("a sparse secret's weight is from 32 to the ring's degree");
  return {ring, SecretKind::kSparse, SecretRandom().sparse_ternary(ring.degree(), weight), primes,
          insecure};
}

Secret Secret::generate_in_subring(const Ring& ring, size_t degree, const Primes& primes,
                                   bool insecure) {
  std::vector<i64> own = SecretRandom().ternary(degree), wide = spread_out(own, ring.degree());
  wipe(own.data(), degree * sizeof(i64));
  return {ring, SecretKind::kDense, std::move(wide), primes, insecure};
}

Secret::Secret(const Ring& ring, SecretKind kind, std::vector<i64> coefficients,
               const Primes& primes, bool insecure)
    : ring_(&ring),
      kind_(kind),
      insecure_(insecure),
      coefficients_(std::move(coefficients)),
      primes_(primes),
      residues_(ring.allocate(primes)) {
  if (coefficients_.size() != ring.degree() ||
      std::ranges::any_of(coefficients_, [](i64 c) { return c < -1 || c > 1; })) {
    throw std::invalid_argument("a secret needs one coefficient of -1, 0 or 1 per ring degree");
  }
  size_t exponents = ring.degree();
  for (size_t i = 0; i < ring.degree(); ++i)
    exponents |= i * static_cast<size_t>(coefficients_[i] & 1);
  subring_degree_ = ring.degree() >> std::countr_zero(exponents);
  ring.for_each_prime(primes, [&](size_t prime) {
    ring.to_residues(residues_[prime], coefficients_.data(), ring.degree(), 1, prime);
  });
}

Secret::~Secret() {
  wipe(coefficients_.data(), coefficients_.size() * sizeof(i64));
  for (const size_t prime : primes_) wipe(residues_[prime], coefficients_.size() * sizeof(u64));
}

Secret Secret::spread(const Ring& ring, const Primes& primes) const {
  return {ring, kind_, spread_out(coefficients_, ring.degree()), primes, insecure_};
}

Secret Secret::conjugated(u64 galois, const Primes& primes) const {
  const size_t degree = ring_->degree();
  std::vector<i64> moved(degree);
  for (size_t i = 0; i < degree; ++i) {
    const u64 exponent = i * galois;
    moved[exponent % degree] = (exponent & degree) != 0 ? -coefficients_[i] : coefficients_[i];
  }
  return {*ring_, kind_, std::move(moved), primes, insecure_};
}

Poly Secret::squared(const Primes& primes) const {
  Poly square = ring_->allocate(primes);
  ring_->for_each_prime(primes, [&](size_t prime) {
    const u64* limb = residues_[prime];
    ring_->kernels().dot(square[prime], {&limb, &limb, 1}, ring_->degree(), ring_->modulus(prime));
  });
  return square;
}

Poly Secret::sample(const UniformPoly& a, const Primes& primes) const {
  const size_t degree = ring_->degree();
  double bits = 0;
  for (const size_t prime : primes) bits -= std::log2(ring_->modulus(prime).reciprocal);
  if (!insecure_) require_secure(kind_, subring_degree_, bits);

  std::vector<i64> noise = SecretRandom().noise(degree);
  Poly body = ring_->allocate(primes);
  ring_->for_each_prime(primes, [&](size_t prime) {
    const Modulus& q = ring_->modulus(prime);
    ring_->to_residues(body[prime], noise.data(), degree, SecretRandom::kNoiseBound, prime);
    alignas(64) u64 mask[kChunk];
    for (size_t x = 0; x < degree; x += kChunk) {
      a.fill(mask, x, kChunk, prime, q);
      const u64 *left = mask, *right = residues_[prime] + x;
      ring_->kernels().dot(mask, {&left, &right, 1}, kChunk, q);
      ring_->kernels().subtract(body[prime] + x, body[prime] + x, mask, kChunk, q);
    }
  });
  wipe(noise.data(), degree * sizeof(i64));
  return body;
}

}  // namespace fheformer
