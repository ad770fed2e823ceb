// The encoding FFT as a few sparse linear transforms (Chen, Chillotti and Song, Eurocrypt 2019).
//
// The bit reversal is left out: a bootstrap applies the FFT and then its inverse, with only
// slot-wise work between them. Entries have size 1, so the inverse is `period` times too large.
#pragma once

#include "ckks/linear_transform.hpp"

namespace fheformer {

// The butterflies that span 2^first up to 2^(end - 1) slots, merged into one transform.
struct DftStage {
  int first;
  int end;
  bool cyclic;  // its span is the ciphertext's whole period, so opposite offsets coincide
  size_t baby_steps;

  TransformShape shape() const;
  // One for each term of `planned`: shape(), or for a cyclic stage any offsets modulo its span.
  std::vector<Slots> diagonals(const TransformShape& planned, const Encoder& encoder,
                               bool inverse) const;
  // Rounding the diagonals adds a relative error of about this over their scale.
  double rounding_noise() const;
};

// The recipe's stages, from the shortest span up to `period`, so that every period shares keys.
std::vector<DftStage> dft_stages(size_t period, std::span<const StageRecipe> recipe);

}  // namespace fheformer
