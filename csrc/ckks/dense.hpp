// A plain weight matrix times an encrypted tensor whose features are the fast slot index.
//
// Slot t * columns + f of ciphertext b holds feature b * columns + f of row t. Every diagonal then
// repeats with period `columns`, so encoding it takes an FFT of that size and a short NTT per
// prime: cheap enough to do on the fly, which is why no encoded weight is ever stored.
// With one column this is MOAI's column packing: no rotation, and a GEMM over each limb.
//
// A rotation runs on into the next row, so offsets of both signs occur. Folding pairs each with a
// twin half their range away, and carries that in the imaginary part: x + i rotate(x, twin) times w
// - i w' has both products in its real part. That halves the diagonals, for a rotation of each
// input and a conjugation of each output.
//
// Each baby step has a key. Copies of an input, rotated in advance by equal shares of the giant
// step, take the same baby steps, and so divide the number of those keys.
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
  bool folded;
  i64 giant_step;
  size_t copies = 1;           // of each input; it divides the giant step
  DeviceCopies resident = {};  // of the weights

  // Its inputs are the copies, block by block.
  TransformShape shape() const;
  void plan_keys(KeyPlan& plan, const Parameters& parameters, Basis basis) const;
  // Reads `blocks` on `basis`, encodes the weights at `scale`, and rescales.
  std::vector<Ciphertext> apply(const Evaluator& evaluator,
                                std::span<const Ciphertext* const> blocks, Basis basis,
                                double scale) const;

 private:
  // Those of the real part, and how far from each its twin is.
  struct Offsets {
    i64 first, end, twin;
  };
  Offsets offsets() const;
  i64 copy_step() const { return giant_step / static_cast<i64>(copies); }
  LinearTransform encode(const Context& context, double scale) const;
};

}  // namespace fheformer
