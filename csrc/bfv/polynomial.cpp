#include "bfv/polynomial.hpp"

#include <algorithm>
#include <bit>

#include "ring/primes.hpp"

namespace fheformer::bfv {
namespace {

constexpr int kHalfDepth = 8;
constexpr size_t kSide = 1 << kHalfDepth, kOrder = kSide * kSide;
constexpr u64 kGenerator = 3;
// Residues of a limb whose leaves are alive at once.
constexpr size_t kSlice = 128, kSliceStride = kSlice + 8;

// Returns x^1 to x^255 by their exponent, and x^256 if asked, as the last.
//
// Only the squarings run high in the chain. Every other power runs on just the primes that its
// users need, and those of one bit length run side by side, as in LEAF.
std::vector<Ciphertext> powers_of(const Evaluator& evaluator, Ciphertext x, bool with_last) {
  std::vector<Ciphertext> powers(kSide + (with_last ? 1 : 0));
  powers[1] = std::move(x);
  for (size_t top = 2; top < powers.size(); top *= 2) {
    const Ciphertext& root = powers[top / 2];
    powers[top] = evaluator.multiply(root, root, root.primes - 1);
    if (top == kSide) break;
    const size_t primes = kLeafPrimes + kHalfDepth - std::bit_width(top);
    evaluator.ring().threads().for_each(top - 1, [&](size_t i) {
      powers[top + i + 1] = evaluator.multiply(powers[top], powers[i + 1], primes);
    });
  }
  return powers;
}

void keep_leaf_primes(Ciphertext& x) {
  for (; x.primes > kLeafPrimes; --x.primes) {
    for (Poly& poly : x.polys) poly.release(x.primes - 1);
  }
}

Ciphertext one(const Context& context) {
  std::vector<i64> constant(context.ring.degree());
  Poly mask = context.phase(constant, kLeafPrimes);
  constant[0] = 1;
  return {{context.phase(constant, kLeafPrimes), std::move(mask)}, kLeafPrimes};
}

}  // namespace

// The units are powers of one generator, so the coefficients are a cyclic FFT of the values.
std::vector<u64> interpolate(std::span<const u64> table) {
  require_residues(table, kPlainModulus, kPlainModulus);
  std::vector<u64> powers(kOrder, 1), sums(kOrder);
  for (size_t k = 1; k < kOrder; ++k) powers[k] = powers[k - 1] * kGenerator % kPlainModulus;
  for (size_t k = 0; k < kOrder; ++k) sums[reverse_bits(k, 2 * kHalfDepth)] = table[powers[k]];
  for (size_t half = 1; half < kOrder; half *= 2) {
    for (size_t k = 0; k < kOrder; ++k) {
      if ((k & half) != 0) continue;
      const u64 odd = sums[k + half] * powers[(k & (half - 1)) * (kOrder / 2 / half)];
      sums[k + half] = (sums[k] + kPlainModulus * kPlainModulus - odd) % kPlainModulus;
      sums[k] = (sums[k] + odd) % kPlainModulus;
    }
  }
  sums[0] += table[0];
  std::vector<u64> coefficients{table[0]};
  for (size_t i = 1; i <= kOrder; ++i)
    coefficients.push_back((2 * kPlainModulus - sums[kOrder - i]) % kPlainModulus);
  return coefficients;
}

Powers::Powers(const Evaluator& evaluator, Ciphertext x)
    : evaluator_(&evaluator), babies_(powers_of(evaluator, std::move(x), true)) {
  const Ring& ring = evaluator.ring();
  babies_.erase(babies_.begin());
  Ciphertext giant = evaluator.copy(babies_.back());
  ring.threads().for_each(kSide, [&](size_t i) {
    keep_leaf_primes(babies_[i]);
    for (Poly& poly : babies_[i].polys) {
      for (size_t prime = 0; prime < kLeafPrimes; ++prime)
        ring.kernels().to_operands(poly[prime], poly[prime], ring.degree(), kVectorStep);
    }
  });
  giants_ = powers_of(evaluator, std::move(giant), false);
  giants_[0] = one(evaluator.context());
  std::ranges::for_each(giants_, keep_leaf_primes);
}

// The sum over j of giant j times leaf j, with one relinearisation. A slice of all 256 leaves is
// one matrix product, and no whole leaf ever exists.
Ciphertext Powers::evaluate(std::span<const u64> coefficients) const {
  const Ring& ring = evaluator_->ring();
  const Modulus& t = evaluator_->context().plain_modulus();
  std::array<u64, kSide> corrections{};
  for (size_t i = 0; i < kSide; ++i) corrections[i] = t.invert(babies_[i].factor);
  std::array<std::vector<u64>, kLeafPrimes> scalars;
  for (size_t j = 0; j < kSide; ++j) {
    const u64 own = t.invert(giants_[j].factor);
    for (size_t i = 0; i < kSide; ++i) {
      const i64 scalar =
          centred(coefficients[j * kSide + i + 1] * own * corrections[i] % kPlainModulus);
      for (size_t prime = 0; prime < kLeafPrimes; ++prime)
        scalars[prime].push_back(ring.modulus(prime).reduce(scalar * i64{kPlainModulus}));
    }
  }
  for (auto& all : scalars) ring.kernels().to_operands(all.data(), all.data(), kOrder, kVectorStep);

  const Primes primes = first_primes(kLeafPrimes);
  std::array terms{ring.allocate(primes), ring.allocate(primes), ring.allocate(primes)};
  const size_t slices = ring.degree() / kSlice;
  ring.threads().for_each(kLeafPrimes * slices, [&](size_t task) {
    const size_t prime = task / slices, x = task % slices * kSlice;
    const Modulus& q = ring.modulus(prime);
    thread_local AlignedWords scratch;
    u64* next = scratch.reserve(2 * kSide * kSliceStride);
    const u64 *leaves[2 * kSide], *giants[2 * kSide], *vectors[kSide];
    SumTarget targets[kSide];
    for (size_t half = 0; half < 2; ++half) {
      for (size_t j = 0; j < kSide; ++j, next += kSliceStride) {
        vectors[j] = babies_[j].polys[half][prime] + x;
        targets[j] = {next, scalars[prime].data() + j * kSide, &q};
        leaves[half * kSide + j] = next;
        giants[half * kSide + j] = giants_[j].polys[1 - half][prime] + x;
      }
      ring.kernels().combine_each(targets, kSide, {vectors, nullptr, kSide, q.bits}, kSlice);
    }
    ring.kernels().dot(terms[0][prime] + x, {leaves, giants + kSide, kSide}, kSlice, q);
    ring.kernels().dot(terms[1][prime] + x, {leaves, giants, 2 * kSide}, kSlice, q);
    ring.kernels().dot(terms[2][prime] + x, {leaves + kSide, giants, kSide}, kSlice, q);
  });

  Ciphertext result = evaluator_->relinearize(terms, kLeafPrimes, kLeafPrimes, 1);
  std::vector<i64> constant(ring.degree());
  constant[0] = centred(coefficients[0]);
  evaluator_->add_plain(result, constant);
  return result;
}

}  // namespace fheformer::bfv
