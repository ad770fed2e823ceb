#include "rlwe/key_switch.hpp"

#include <algorithm>

namespace fheformer {

Decomposition::Decomposition(const Ring& ring, const Poly& poly, Route route)
    : ring_(&ring), poly_(&poly), route_(std::move(route)) {
  std::vector<Lifted::Request> requests;
  requests.reserve(route_.lifts.size());
  for (const Primes& lift : route_.lifts) requests.push_back({&poly, lift, route_.unused});
  lifted_ = Lifted::make(ring, requests);
}

std::vector<DigitLimbs> Decomposition::convert(const Primes& group) const {
  std::vector<DigitLimbs> result(group.size());
  for (DigitLimbs& digits : result) digits.limbs.resize(route_.lift_of.size());
  for (size_t lift = 0; lift < lifted_.size(); ++lift) {
    std::vector<Lifted::Target> targets;
    for (size_t i = 0; i < group.size(); ++i) {
      const u64* limb = nullptr;
      if (std::ranges::count(route_.lifts[lift], group[i]) == 0) {
        targets.push_back({result[i].converted.emplace_back(ring_->limb()).get(), group[i]});
        limb = targets.back().out;
      } else if (route_.unused.empty()) {
        limb = (*poly_)[group[i]];
      } else {
        result[i].divided = ring_->limb();
        limb = result[i].divided.get();
      }
      for (size_t digit = 0; digit < route_.lift_of.size(); ++digit) {
        if (route_.lift_of[digit] == lift) result[i].limbs[digit] = limb;
      }
    }
    lifted_[lift].convert(targets);
  }
  return result;
}

void Decomposition::transform(const DigitLimbs& digits, size_t prime) const {
  for (const Limb& limb : digits.converted) ring_->ntt(prime).forward_sums(limb.get(), {});
  if (digits.divided == nullptr) return;
  const Modulus& q = ring_->modulus(prime);
  const u64 *own = (*poly_)[prime], factor = q.invert(ring_->product(route_.unused, prime));
  ring_->kernels().combine(digits.divided.get(), {&own, &factor, 1, q.bits}, ring_->degree(), q);
}

KeyLimb::KeyLimb(const Ring& ring, const SwitchingKey& key, size_t prime)
    : ring_(&ring),
      key_(&key),
      prime_(prime),
      permutation_(key.galois == 1 ? RunPermutation{} : ring.automorphism(key.galois)) {
  for (size_t digit = 0; digit < key.bodies.size(); ++digit) masks_.emplace_back(key.seed, digit);
}

void KeyLimb::apply(std::array<u64*, 2> out, size_t start, size_t length, const DigitLimbs& digits,
                    std::array<const u64*, 2> addends, const u64* factor) const {
  const Modulus& q = ring_->modulus(prime_);
  const bool permutes = permutation_.firsts != nullptr;
  const size_t source = permutes ? permutation_.firsts[start / 8] & ~(length - 1) : start;

  alignas(64) u64 masks[kMaxDigits][kChunk + 8];  // the gap spreads the rows over cache sets
  const u64 *left[kMaxDigits + 1], *right[2][kMaxDigits + 1];
  size_t count = 0;
  for (size_t digit = 0; digit < digits.limbs.size(); ++digit) {
    if (digits.limbs[digit] == nullptr) continue;
    left[count] = digits.limbs[digit] + source;
    right[0][count] = key_->bodies[digit][prime_] + source;
    right[1][count] = masks[count];
    masks_[digit].fill(masks[count], source, length, prime_, q, {left[count], right[0][count]});
    ++count;
  }

  alignas(64) u64 unpermuted[kChunk];
  for (size_t half = 0; half < 2; ++half) {
    size_t terms = count;
    if (addends[half] != nullptr) {
      left[terms] = addends[half] + source;
      right[half][terms++] = factor;
    }
    ring_->kernels().dot(permutes ? unpermuted : out[half], {left, right[half], terms}, length, q);
    if (!permutes) continue;
    ring_->kernels().permute(out[half], unpermuted,
                             {permutation_.firsts + start / 8, permutation_.patterns}, length);
  }
}

Pair switch_key(const Ring& ring, const Decomposition& decomposition, const SwitchingKey& key,
                const Addends& addends) {
  const Primes& specials = decomposition.route().specials;
  const Primes all = decomposition.route().primes + specials;
  Pair result = addends.after != nullptr ? std::move(*addends.after)
                                         : Pair{ring.allocate(all), ring.allocate(all)};
  const auto multiply = [&](size_t prime, const DigitLimbs& digits) {
    alignas(64) u64 factor[kChunk];
    std::ranges::fill(factor, addends.extended ? 1 : ring.product(specials, prime));
    std::array<const u64*, 2> limbs{};
    for (size_t half = 0; half < 2; ++half) {
      if (addends.polys[half] != nullptr && factor[0] != 0)
        limbs[half] = (*addends.polys[half])[prime];
    }
    const KeyLimb key_limb(ring, key, prime);
    for (size_t x = 0; x < ring.degree(); x += kChunk) {
      const std::array out{result[0][prime] + x, result[1][prime] + x};
      if (addends.after == nullptr) {
        key_limb.apply(out, x, kChunk, digits, limbs, factor);
        continue;
      }
      alignas(64) u64 moved[2][kChunk];
      key_limb.apply({moved[0], moved[1]}, x, kChunk, digits, limbs, factor);
      for (size_t half = 0; half < 2; ++half)
        ring.kernels().add(out[half], out[half], moved[half], kChunk, ring.modulus(prime));
    }
  };
  ring.for_each_group(all, [&](const Primes& group) {
    const std::vector<DigitLimbs> digits = decomposition.convert(group);
    for (size_t i = 0; i < group.size(); ++i) {
      decomposition.transform(digits[i], group[i]);
      multiply(group[i], digits[i]);
    }
  });
  return result;
}

}  // namespace fheformer
