#include "ring/base_conversion.hpp"

#include <algorithm>
#include <array>

namespace fheformer {
namespace {

// More than any chain has primes, plus v, rounded up to a whole kernel step.
constexpr size_t kMaxTerms = 4 * kVectorStep;

}  // namespace

Lifted::Lifted(const Ring& ring, Primes source) : ring_(&ring), source_(std::move(source)) {
  for (size_t i = 0; i <= source_.size(); ++i) terms_.push_back(ring.limb());
}

u64 Lifted::cofactor(size_t index, size_t prime) const {
  u64 result = 1;
  for (size_t i = 0; i < source_.size(); ++i) {
    if (i != index)
      result = ring_->modulus(prime).multiply(result, ring_->modulus(source_[i]).value);
  }
  return result;
}

std::vector<Lifted> Lifted::make(const Ring& ring, const std::vector<Request>& requests) {
  std::vector<Lifted> lifted;
  std::vector<std::pair<size_t, size_t>> limbs;
  for (const Request& request : requests) {
    for (size_t i = 0; i < request.source.size(); ++i) limbs.emplace_back(lifted.size(), i);
    lifted.push_back(Lifted(ring, request.source));
  }
  ring.threads().for_each(limbs.size(), [&](size_t task) {
    const auto [which, index] = limbs[task];
    const size_t prime = lifted[which].source_[index];
    u64* term = lifted[which].terms_[index].get();
    const u64 factor = ring.modulus(prime).invert(lifted[which].cofactor(index, prime));
    ring.ntt(prime).inverse(term, (*requests[which].poly)[prime], factor);
    ring.kernels().to_operands(term, term, ring.degree());
  });

  constexpr size_t kParts = 8;
  const size_t length = ring.degree() / kParts;
  ring.threads().for_each(lifted.size() * kParts, [&](size_t task) {
    const Lifted& one = lifted[task / kParts];
    const size_t count = one.source_.size(), start = task % kParts * length;
    std::array<const u64*, kMaxTerms> vectors{};
    std::array<double, kMaxTerms> weights{};
    for (size_t i = 0; i < count; ++i) {
      vectors[i] = one.terms_[i].get() + start;
      weights[i] = ring.modulus(one.source_[i]).reciprocal;
    }
    ring.kernels().rounded_sum(one.terms_[count].get() + start, vectors.data(), weights.data(),
                               count, length);
  });
  return lifted;
}

void Lifted::reduce(u64* out, size_t prime, u64 factor, Addend addend) const {
  const Modulus& q = ring_->modulus(prime);
  const size_t count = source_.size();
  std::array<const u64*, kMaxTerms> vectors{};
  std::array<u64, kMaxTerms> scalars{};
  int bits = 0;
  for (size_t i = 0; i < count; ++i) {
    vectors[i] = terms_[i].get();
    scalars[i] = q.multiply(cofactor(i, prime), factor);
    bits = std::max(bits, ring_->modulus(source_[i]).bits);
  }
  vectors[count] = terms_[count].get();
  scalars[count] = q.multiply(q.negate(ring_->product(source_, prime)), factor);

  ring_->kernels().to_operands(scalars.data(), scalars.data(), kMaxTerms);
  ring_->ntt(prime).forward(out, {vectors.data(), scalars.data(), count + 1, bits}, addend);
}

void divide_and_round(const Ring& ring, std::span<Poly> polys, const Primes& kept,
                      const Primes& dropped) {
  if (dropped.empty()) return;
  std::vector<Lifted::Request> requests;
  for (const Poly& poly : polys) requests.push_back({&poly, dropped});
  const std::vector<Lifted> remainders = Lifted::make(ring, requests);
  for (Poly& poly : polys) {
    for (const size_t prime : dropped) poly.release(prime);
  }

  ring.threads().for_each(polys.size() * kept.size(), [&](size_t task) {
    const size_t which = task / kept.size(), prime = kept[task % kept.size()];
    const Modulus& q = ring.modulus(prime);
    const u64 inverse = q.invert(ring.product(dropped, prime));
    Limb quotient = ring.limb();
    remainders[which].reduce(quotient.get(), prime, q.negate(inverse),
                             {polys[which][prime], inverse});
    polys[which].replace(prime, std::move(quotient));
  });
}

}  // namespace fheformer
