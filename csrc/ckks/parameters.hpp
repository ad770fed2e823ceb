// The modulus chain. From the bottom:
//
//   q0 | two primes for slots-to-coefficients | one per level | EvalMod | coefficients-to-slots | P
//   `-------------------- low -------------------------------'`------------- high ------------'
//
// A bootstrap raises to only as many low primes as the next stretch of the program needs, plus the
// high ones, which it then uses up.
#pragma once

#include <compare>

#include "rlwe/switching_key.hpp"

namespace fheformer {

// The first `low` of the low primes and the first `high` of the high ones.
struct Basis {
  size_t low = 0;
  size_t high = 0;

  // What a rescale leaves.
  Basis below(size_t primes = 1) const;
  bool contains(Basis other) const { return low >= other.low && high >= other.high; }
  friend bool operator==(Basis, Basis) = default;
};

inline constexpr size_t kBasePrimes = 3;  // low primes at level 0
inline constexpr size_t kEvalModPrimes = 8;
inline constexpr size_t kRaiseStagePrimes = 4;

inline Basis at_level(size_t level) { return {kBasePrimes + level, 0}; }

class Parameters {
 public:
  // Validates everything, and unless `insecure` is set, the security of the largest modulus too.
  // `high` is empty for parameters that cannot bootstrap.
  Parameters(int log_degree, std::vector<u64> low, std::vector<u64> high, std::vector<u64> special,
             bool insecure);

  // Picks primes for `levels` levels of `scale_bits`, and spends what security leaves on P.
  static Parameters choose(int log_degree, size_t levels, int scale_bits, bool bootstraps,
                           bool insecure);

  int log_degree() const { return log_degree_; }
  size_t degree() const { return size_t{1} << log_degree_; }
  size_t slots() const { return degree() / 2; }
  size_t levels() const { return low_.size() - kBasePrimes; }
  bool insecure() const { return insecure_; }
  const std::vector<u64>& low() const { return low_; }
  const std::vector<u64>& high() const { return high_; }
  const std::vector<u64>& special() const { return special_; }

  const std::vector<u64>& all_primes() const { return all_; }
  Basis full() const { return {low_.size(), high_.size()}; }
  Primes primes(Basis basis) const;
  double bits(const Primes& primes) const;
  // The prime that a rescale removes.
  size_t top(Basis basis) const;
  double top_value(Basis basis) const { return static_cast<double>(all_[top(basis)]); }

  // The scale of every program value at `level`: a product of two rescales to the next one down.
  double scale(size_t level) const { return scales_.at(level); }

  // How many special primes a key for `basis` has, and the first `count` of them.
  size_t special_count(Basis basis) const;
  Primes specials(size_t count) const;
  // Digits are cut from the whole chain, so a key for a larger basis serves a smaller one.
  Gadget gadget(Basis basis, size_t special_count) const;

  friend bool operator==(const Parameters&, const Parameters&) = default;

 private:
  void validate() const;

  int log_degree_;
  std::vector<u64> low_, high_, special_, all_;
  bool insecure_;
  std::vector<double> scales_;
};

}  // namespace fheformer
