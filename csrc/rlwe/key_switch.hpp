// Hybrid key switching, a few target limbs at a time.
//
// A limb's digits are converted, transformed and multiplied by the key while they are in cache;
// the whole extended decomposition never exists in memory. Results are P times too large and live
// modulo QP, so that callers can add several up, or rescale too, before dividing once. On a route
// that leaves special primes unused, those count in the factor but not in the modulus.
#pragma once

#include <array>

#include "ring/base_conversion.hpp"
#include "rlwe/route.hpp"

namespace fheformer {

// (body, mask), which decrypts to body + mask * s.
using Pair = std::array<Poly, 2>;

inline constexpr size_t kMaxDigits = 31;

// A polynomial's digits on one prime.
struct DigitLimbs {
  std::vector<const u64*> limbs;  // by digit; null for a digit that is empty
  std::vector<Limb> converted;
};

class Decomposition {
 public:
  // `poly` must outlive this.
  Decomposition(const Ring& ring, const Poly& poly, Route route);

  const Route& route() const { return route_; }

  // The digits on each of `group`. They are ready after `transform`, which leaves them in cache.
  std::vector<DigitLimbs> convert(const Primes& group) const;
  void transform(const DigitLimbs& digits, size_t prime) const;

 private:
  const Ring* ring_;
  const Poly* poly_;
  Route route_;
  std::vector<Lifted> lifted_;
};

// One key on one prime. Hoisting is using several of these on the same DigitLimbs.
class KeyLimb {
 public:
  KeyLimb(const Ring& ring, const SwitchingKey& key, size_t prime);

  // Writes the chunk at `start` of each half of automorphism(digits * key + factor * addends).
  // An addend is a whole limb or null.
  void apply(const KeyTarget& target, size_t start, const DigitLimbs& digits,
             std::array<const u64*, 2> addends, u64 factor) const;

 private:
  const Ring* ring_;
  const SwitchingKey* key_;
  size_t prime_;
  std::vector<UniformPoly> masks_;
  RunPermutation permutation_;
};

struct Addends {
  std::array<const Poly*, 2> polys{};
  bool extended = false;  // already P times too large and modulo QP, like the result
  Pair* after = nullptr;  // modulo QP, added after the automorphism; the result takes its memory
};

// automorphism(decomposition * key + P * addends), on the route's primes and special primes.
Pair switch_key(const Ring& ring, const Decomposition& decomposition, const SwitchingKey& key,
                const Addends& addends);
// Brings such results back to `kept`. That also divides them by the route's primes in `dropped`.
void finish_switch(const Ring& ring, std::span<Poly> polys, const Route& route, const Primes& kept,
                   const Primes& dropped = {});

}  // namespace fheformer
