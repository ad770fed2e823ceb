// What the parts of a key switch cost, in forward NTTs of one limb. Routes are picked by these
// prices, and fheformer/convert/schedule/cost.py builds those of whole instructions from them.
#pragma once

#include "rlwe/route.hpp"

namespace fheformer {

inline constexpr double kPassCost = 0.4;  // reducing and writing one limb

// From `sources` primes to `targets` others, with the NTTs at both ends.
inline double conversion_cost(size_t sources, size_t targets) {
  constexpr double kInverse = 1.4, kTerm = 0.08;
  const auto terms = static_cast<double>(sources);
  return kInverse * terms +
         static_cast<double>(targets) * (1 + kPassCost / 2 + (terms + 1) * kTerm);
}

// Of one polynomial.
inline double division_cost(size_t dropped, size_t kept) {
  return conversion_cost(dropped, kept) + kPassCost * static_cast<double>(kept);
}

// For each digit, expanding a mask, reading a body, and both products.
inline double key_product_cost(size_t limbs, size_t digits) {
  constexpr double kDigit = 0.75;
  return static_cast<double>(limbs) * (static_cast<double>(digits) * kDigit + 2 * kPassCost);
}

struct SwitchCost {
  double decomposition = 0, product = 0, division = 0;

  explicit SwitchCost(const Route& route) {
    const size_t limbs = route.primes.size() + route.specials.size();
    size_t digits = 0;
    for (const size_t lift : route.lift_of) digits += lift == kNoLift ? 0 : 1;
    for (const Primes& lift : route.lifts)
      decomposition += conversion_cost(lift.size(), limbs - lift.size());
    product = key_product_cost(limbs, digits);
    division = division_cost(route.specials.size(), route.primes.size());
  }
  double total() const { return decomposition + product + 2 * division; }
};

}  // namespace fheformer
