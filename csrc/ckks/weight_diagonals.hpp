// The diagonals of a plain matrix, as dense.hpp lays them out, for a device to gather and encode.
#pragma once

#include "ckks/encoder.hpp"

namespace fheformer {

struct WeightDiagonals {
  // Slot k is the weight in row `row + f` and column `column + f + offset`, for
  // f = (k + back) % columns, or 0 if that lies outside the block or the matrix.
  struct Place {
    u64 row, column, offset, back;
  };

  std::span<const float> weights;  // [outputs, inputs], row by row
  size_t outputs, inputs, columns;
  bool cyclic;  // f + offset is taken modulo `columns`
  bool folded;  // each slot is half its weight, less i times half of the one `twin` further on
  u64 twin;
  std::vector<Place> places = {};
  DeviceCopies copies = {};  // of `weights`

  Slots values(const Place& place) const;
  std::vector<Plaintext> encode(const Ring& ring, const Encoder& encoder, double scale) const;
};

}  // namespace fheformer
