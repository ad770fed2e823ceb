// How one key switch uses a key that was made for more primes than it has.
//
// Digits that have lost primes can share one lift. And where every lift is small, fewer special
// primes do: modulo Q P', a key for P = P' U is a key for P' if the input is first divided by U.
// Hwang, Seo and Song (CCS 2023) fit keys to levels in a like way.
#pragma once

#include "rlwe/switching_key.hpp"

namespace fheformer {

// A lift this far under P adds less noise than the division by P does.
inline constexpr double kDigitSlackBits = 4;
inline constexpr size_t kNoLift = SIZE_MAX;

struct Route {
  Primes primes;                // of the result
  std::vector<Primes> lifts;    // each a union of the key's digits, cut to the input's primes
  std::vector<size_t> lift_of;  // by digit of the key
  Primes specials;              // the key's first ones
  Primes unused = {};           // its others
};

// `gadget` is the key's, cut to the input's primes. `values` are all primes, by index.
Route cheapest_route(const Gadget& gadget, const std::vector<u64>& values);

}  // namespace fheformer
