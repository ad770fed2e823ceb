// The linear maps on either side of a table's polynomial, by baby and giant steps. Their diagonals
// are made as they are needed, and never stored.
#pragma once

#include "bfv/evaluator.hpp"

namespace fheformer::bfv {

// Slot j of `value` holds slot j + `steps` of the original, from the other row if `flipped`.
struct BabyStep {
  Ciphertext value;
  size_t steps;
  bool flipped;
};

// LEAF's packing: decrypts samples under encryption, without rounding their noise away.
class Packer {
 public:
  explicit Packer(const Evaluator& evaluator);

  // Each phase, modulo the plaintext modulus, lands in the slot from which `to_coefficients` takes
  // the coefficient of the same index. Throws unless the samples are well formed.
  Ciphertext pack(const Samples& samples) const;

 private:
  const Evaluator* evaluator_;
  std::vector<BabyStep> secret_;
};

// Slots to coefficients, as the two stages of a Cooley-Tukey FFT: about 3 sqrt(N) diagonals in
// place of N. A slot's value m comes out as a phase of m / t turns.
Coefficients to_coefficients(const Evaluator& evaluator, Ciphertext x);

}  // namespace fheformer::bfv
