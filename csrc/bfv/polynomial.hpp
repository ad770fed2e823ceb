// A table as a polynomial of degree t - 1, evaluated by Paterson and Stockmeyer's method (1973).
#pragma once

#include "bfv/evaluator.hpp"

namespace fheformer::bfv {

// The coefficients of the polynomial that takes table[x] at each residue x. Throws unless the
// table has one residue for each.
std::vector<u64> interpolate(std::span<const u64> table);

// x^1 to x^256 and the powers of x^256, which every table of the same input shares.
class Powers {
 public:
  // x has all primes but the packing's.
  Powers(const Evaluator& evaluator, Ciphertext x);

  // The result is on the leaf primes.
  Ciphertext evaluate(std::span<const u64> coefficients) const;

 private:
  const Evaluator* evaluator_;
  std::vector<Ciphertext> babies_;  // from x on, in operand form
  std::vector<Ciphertext> giants_;  // from 1 on
};

}  // namespace fheformer::bfv
