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
        targets.push_back({result[i].converted.emplace_back(ring_->limb()).get(), group[i],
                           ring_->product(route_.unused, group[i])});
        limb = targets.back().out;
      } else {
        limb = (*poly_)[group[i]];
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
}

KeyLimb::KeyLimb(const Ring& ring, const SwitchingKey& key, size_t prime)
    : ring_(&ring), key_(&key), prime_(prime), permutation_(ring.automorphism(key.galois)) {
  for (size_t digit = 0; digit < key.bodies.size(); ++digit) masks_.emplace_back(key.seed, digit);
}

void KeyLimb::apply(const KeyTarget& target, size_t start, const DigitLimbs& digits,
                    std::array<const u64*, 2> addends, u64 factor) const {
  const Modulus& q = ring_->modulus(prime_);
  const auto source = [&](size_t at) { return permutation_.firsts[at / 8] & ~(kChunk - 1); };
  const size_t from = source(start), next = source((start + kChunk) % ring_->degree());
  alignas(64) u64 expanded[kMaxDigits][kChunk + 8];  // the gap spreads the rows over cache sets
  const u64 *left[kMaxDigits], *bodies[kMaxDigits], *masks[kMaxDigits];
  KeyTerms terms{left, {bodies, masks}, 0, {}, factor, static_cast<i64>(next - from)};
  for (size_t digit = 0; digit < digits.limbs.size(); ++digit) {
    if (digits.limbs[digit] == nullptr) continue;
    const u64 *own = digits.limbs[digit], *body = key_->bodies[digit][prime_];
    const size_t i = terms.count++;
    left[i] = own + from;
    bodies[i] = body + from;
    masks[i] = expanded[i];
    masks_[digit].fill(expanded[i], from, kChunk, prime_, q, {own + from, body + from});
  }
  for (size_t half = 0; half < 2; ++half)
    terms.addends[half] = addends[half] == nullptr ? nullptr : addends[half] + from;
  ring_->kernels().key_products(
      target, terms, {permutation_.firsts + start / 8, permutation_.patterns}, kChunk, q);
}

Pair switch_key(const Ring& ring, const Decomposition& decomposition, const SwitchingKey& key,
                const Addends& addends) {
  const Route& route = decomposition.route();
  const Primes all = route.primes + route.specials;
  Pair result = addends.after != nullptr ? std::move(*addends.after)
                                         : Pair{ring.allocate(all), ring.allocate(all)};
  const auto form = addends.after != nullptr ? KeyTarget::Form::kAdded : KeyTarget::Form::kResidues;
  const auto multiply = [&](size_t prime, const DigitLimbs& digits) {
    const u64 factor = addends.extended ? 1 : ring.product(route.specials + route.unused, prime);
    std::array<const u64*, 2> limbs{};
    for (size_t half = 0; half < 2; ++half) {
      if (addends.polys[half] != nullptr && factor != 0)
        limbs[half] = (*addends.polys[half])[prime];
    }
    const KeyLimb key_limb(ring, key, prime);
    for (size_t x = 0; x < ring.degree(); x += kChunk)
      key_limb.apply({{result[0][prime] + x, result[1][prime] + x}, form}, x, digits, limbs,
                     factor);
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

void finish_switch(const Ring& ring, std::span<Poly> polys, const Route& route, const Primes& kept,
                   const Primes& dropped) {
  divide_and_round(ring, polys, kept, route.specials + dropped, route.unused);
}

}  // namespace fheformer
