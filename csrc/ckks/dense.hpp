// A plain weight matrix times an encrypted tensor whose features are the fast slot index.
//
// Slot t * columns + f of ciphertext b holds feature b * columns + f of row t. Every diagonal then
// repeats with period `columns`, so encoding it takes an FFT of that size and a short NTT per
// prime: cheap enough to do on the fly, which is why no encoded weight is ever stored.
#pragma once

#include "ckks/linear_transform.hpp"

namespace fheformer {

struct DenseLayer {
  std::span<const float> weights;  // [outputs, inputs], row by row
  size_t outputs;
  size_t inputs;
  size_t columns;
  // All rows are alike, so a rotation that runs into the next row is harmless.
  bool cyclic;

  TransformShape shape() const;
  LinearTransform encode(const Context& context, double scale) const;
};

}  // namespace fheformer
