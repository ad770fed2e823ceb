#include "rlwe/key_switch.hpp"

#include <algorithm>

namespace fheformer {

Decomposition::Decomposition(const Ring& ring, const Poly& poly, std::vector<Primes> digits)
    : ring_(&ring), poly_(&poly), digits_(std::move(digits)) {
  std::vector<Lifted::Request> requests;
  for (const Primes& digit : digits_) {
    if (!digit.empty()) requests.push_back({&poly, digit});
  }
  lifted_ = Lifted::make(ring, requests);
}

DigitLimbs Decomposition::expand(size_t prime) const {
  DigitLimbs result;
  auto lifted = lifted_.begin();
  for (const Primes& digit : digits_) {
    const u64* limb = nullptr;
    if (std::ranges::count(digit, prime) != 0) {
      limb = (*poly_)[prime];
    } else if (!digit.empty()) {
      result.storage.push_back(ring_->limb());
      lifted->reduce(result.storage.back().get(), prime);
      limb = result.storage.back().get();
    }
    if (!digit.empty()) ++lifted;
    result.limbs.push_back(limb);
  }
  return result;
}

KeyLimb::KeyLimb(const Ring& ring, const SwitchingKey& key, size_t prime)
    : ring_(&ring),
      key_(&key),
      prime_(prime),
      permutation_(key.galois == 1 ? nullptr : ring.automorphism(key.galois).data()) {
  for (size_t digit = 0; digit < key.bodies.size(); ++digit) masks_.emplace_back(key.seed, digit);
}

void KeyLimb::apply(std::array<u64*, 2> out, size_t start, size_t length, const DigitLimbs& digits,
                    std::array<const u64*, 2> addends, const u64* factor) const {
  const Modulus& q = ring_->modulus(prime_);
  const size_t source = permutation_ == nullptr ? start : permutation_[start] & ~(length - 1);

  alignas(64) u64 masks[kMaxDigits][kChunk + 8];  // the gap spreads the rows over cache sets
  const u64 *left[kMaxDigits + 1], *right[2][kMaxDigits + 1];
  size_t count = 0;
  for (size_t digit = 0; digit < digits.limbs.size(); ++digit) {
    if (digits.limbs[digit] == nullptr) continue;
    masks_[digit].fill(masks[count], source, length, prime_, q);
    left[count] = digits.limbs[digit] + source;
    right[0][count] = key_->bodies[digit][prime_] + source;
    right[1][count] = masks[count];
    ++count;
  }

  alignas(64) u64 unpermuted[kChunk];
  for (size_t half = 0; half < 2; ++half) {
    size_t terms = count;
    if (addends[half] != nullptr) {
      left[terms] = addends[half] + source;
      right[half][terms++] = factor;
    }
    u64* target = permutation_ == nullptr ? out[half] : unpermuted;
    ring_->kernels().dot(target, {left, right[half], terms}, length, q);
    if (permutation_ == nullptr) continue;
    const std::uint32_t* order = permutation_ + start;
    u64* permuted = out[half];
#pragma GCC unroll 8
    for (size_t x = 0; x < length; ++x) permuted[x] = unpermuted[order[x] - source];
  }
}

Pair switch_key(const Ring& ring, const Decomposition& decomposition, const SwitchingKey& key,
                const Primes& primes, const Addends& addends) {
  const Primes all = primes + key.gadget.specials;
  Pair result{ring.allocate(all), ring.allocate(all)};
  ring.for_each_prime(all, [&](size_t prime) {
    alignas(64) u64 factor[kChunk];
    std::ranges::fill(factor, addends.extended ? 1 : ring.product(key.gadget.specials, prime));
    std::array<const u64*, 2> limbs{};
    for (size_t half = 0; half < 2; ++half) {
      if (addends.polys[half] != nullptr && factor[0] != 0)
        limbs[half] = (*addends.polys[half])[prime];
    }
    const DigitLimbs digits = decomposition.expand(prime);
    const KeyLimb key_limb(ring, key, prime);
    for (size_t x = 0; x < ring.degree(); x += kChunk) {
      key_limb.apply({result[0][prime] + x, result[1][prime] + x}, x, kChunk, digits, limbs,
                     factor);
    }
  });
  return result;
}

}  // namespace fheformer
