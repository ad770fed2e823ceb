// Hybrid key switching, one target limb at a time.
//
// A limb's digits are converted, transformed and multiplied by the key while they are in cache;
// the whole extended decomposition never exists in memory. Results are P times too large and live
// modulo QP, so that callers can add several up, or rescale too, before dividing once.
#pragma once

#include <array>

#include "ring/base_conversion.hpp"
#include "rlwe/switching_key.hpp"

namespace fheformer {

// (body, mask), which decrypts to body + mask * s.
using Pair = std::array<Poly, 2>;

inline constexpr size_t kMaxDigits = 31;

// A polynomial's digits on one prime.
struct DigitLimbs {
  std::vector<const u64*> limbs;  // by digit; null for a digit that is empty
  std::vector<Limb> storage;
};

class Decomposition {
 public:
  // `digits` are subsets, possibly empty, of the key's digits. `poly` must outlive this.
  Decomposition(const Ring& ring, const Poly& poly, std::vector<Primes> digits);

  DigitLimbs expand(size_t prime) const;

 private:
  const Ring* ring_;
  const Poly* poly_;
  std::vector<Primes> digits_;
  std::vector<Lifted> lifted_;  // one per digit that is not empty
};

// One key on one prime. Hoisting is using several of these on the same DigitLimbs.
class KeyLimb {
 public:
  KeyLimb(const Ring& ring, const SwitchingKey& key, size_t prime);

  // Writes `length` residues from `start` on of each half of
  //   automorphism(digits * key + factor * addends).
  // `length` is a power of two up to kChunk that divides `start`. An addend is a whole limb or
  // null; `factor` points to `length` copies of one residue.
  void apply(std::array<u64*, 2> out, size_t start, size_t length, const DigitLimbs& digits,
             std::array<const u64*, 2> addends, const u64* factor) const;

 private:
  const Ring* ring_;
  const SwitchingKey* key_;
  size_t prime_;
  std::vector<UniformPoly> masks_;
  const std::uint32_t* permutation_;  // null for the identity
};

struct Addends {
  std::array<const Poly*, 2> polys{};
  bool extended = false;  // already P times too large and modulo QP, like the result
};

// automorphism(decomposition * key + P * addends), on `primes` and the key's special primes.
Pair switch_key(const Ring& ring, const Decomposition& decomposition, const SwitchingKey& key,
                const Primes& primes, const Addends& addends);

}  // namespace fheformer
