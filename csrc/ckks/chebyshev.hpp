// Chebyshev series in the fewest levels, ceil(log2(degree + 1)), by baby steps and giant steps with
// scales planned from the result backwards (Bossuat, Mouchet, Troncoso-Pastoriza and Hubaux,
// Eurocrypt 2021).
#pragma once

#include "ckks/evaluator.hpp"

namespace fheformer {

// Coefficient k is one period of slots, so each slot may have its own polynomial.
using Series = std::vector<Slots>;

size_t series_depth(size_t degree);

class ChebyshevEvaluator {
 public:
  // T_{a+b} = 2 T_a T_b - T_{a-b}. Taking the 2 out of the scale gains a bit of precision, but
  // keeps scales steady only when x's scale is twice the primes.
  enum class Doubling : std::uint8_t { kMultiply, kHalveScale };

  // x, which must outlive this, lies in [-1, 1] and is read on `basis`.
  ChebyshevEvaluator(const Evaluator& evaluator, const Ciphertext& x, Basis basis,
                     Doubling doubling)
      : evaluator_(&evaluator), x_(&x), basis_(basis), doubling_(doubling) {}

  // The series, of degree 1 or more, at exactly `scale`.
  Ciphertext evaluate(const Series& series, double scale);

  // T_(2^depth) on `basis`, which is `depth` primes or more below x. It is at most 1 in size where
  // x is in range and explodes where it is not.
  Ciphertext guard(size_t depth, Basis basis);

 private:
  const Ciphertext& power(size_t degree);
  Ciphertext next_power(const Ciphertext& a, const Ciphertext& b, const Ciphertext* difference,
                        Basis basis) const;
  Ciphertext evaluate_within(Series series, size_t depth, double scale);

  const Evaluator* evaluator_;
  const Ciphertext* x_;
  Basis basis_;
  Doubling doubling_;
  size_t baby_steps_ = 2;
  std::map<size_t, Ciphertext> powers_;
};

}  // namespace fheformer
