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
    const Modulus& q = ring.modulus(prime);
    const u64 factor = q.invert(q.multiply(lifted[which].cofactor(index, prime),
                                           ring.product(requests[which].divisors, prime)));
    ring.ntt(prime).inverse(term, (*requests[which].poly)[prime], factor);
    ring.kernels().to_operands(term, term, ring.degree(), kVectorStep);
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

void Lifted::convert(std::span<const Target> targets) const {
  const size_t count = source_.size();
  std::array<const u64*, kMaxTerms> vectors{};
  for (size_t i = 0; i <= count; ++i) vectors[i] = terms_[i].get();
  int bits = 0;
  for (const size_t prime : source_) bits = std::max(bits, ring_->modulus(prime).bits);

  std::vector<std::array<u64, kMaxTerms>> scalars(targets.size());
  std::vector<SumTarget> sums;
  for (const auto& [out, prime, factor] : targets) {
    const Modulus& q = ring_->modulus(prime);
    u64* own = scalars[sums.size()].data();
    for (size_t i = 0; i < count; ++i) own[i] = q.multiply(cofactor(i, prime), factor);
    own[count] = q.multiply(q.negate(ring_->product(source_, prime)), factor);
    ring_->kernels().to_operands(own, own, kMaxTerms, kVectorStep);
    sums.push_back({out, own, &q});
  }
  ring_->kernels().sum_each(sums.data(), sums.size(), {vectors.data(), nullptr, count + 1, bits},
                            ring_->degree());
}

void divide_and_round(const Ring& ring, std::span<Poly> polys, const Primes& kept,
                      const Primes& dropped, const Primes& divisors) {
  if (dropped.empty()) return;
  std::vector<Lifted::Request> requests;
  for (const Poly& poly : polys) requests.push_back({&poly, dropped, divisors});
  const std::vector<Lifted> remainders = Lifted::make(ring, requests);
  for (Poly& poly : polys) {
    for (const size_t prime : dropped) poly.release(prime);
  }

  // Both polynomials of a prime follow each other, while its twiddles are in cache.
  ring.for_each_group(kept, [&](const Primes& group) {
    std::vector<u64> factors;
    for (const size_t prime : group) {
      const Modulus& q = ring.modulus(prime);
      factors.push_back(q.negate(q.invert(ring.product(dropped, prime))));
    }
    std::vector<Poly> quotients;
    for (const Lifted& remainder : remainders) {
      quotients.push_back(ring.allocate(group));
      std::vector<Lifted::Target> targets;
      targets.reserve(group.size());
      for (size_t i = 0; i < group.size(); ++i)
        targets.push_back({quotients.back()[group[i]], group[i], factors[i]});
      remainder.convert(targets);
    }
    for (const size_t prime : group) {
      const u64 inverse = ring.modulus(prime).invert(ring.product(dropped + divisors, prime));
      for (size_t which = 0; which < polys.size(); ++which) {
        ring.ntt(prime).forward_sums(quotients[which][prime], {polys[which][prime], inverse});
        polys[which].take(prime, quotients[which]);
      }
    }
  });
}

}  // namespace fheformer
