#include "ckks/weight_diagonals.hpp"

namespace fheformer {

Slots WeightDiagonals::values(const Place& place) const {
  const auto weight = [&](size_t f, size_t offset) -> double {
    // A source before the row's start wraps to a huge unsigned number, and so is skipped too.
    const size_t source = cyclic ? (f + offset) & (columns - 1) : f + offset;
    const size_t row = place.row + f, column = place.column + source;
    const bool exists = source < columns && row < outputs && column < inputs;
    return exists ? weights[row * inputs + column] : 0;
  };
  Slots slots(columns);
  for (size_t k = 0; k < columns; ++k) {
    const size_t f = (k + place.back) & (columns - 1);
    slots[k] = folded ? Complex(weight(f, place.offset) / 2, -weight(f, place.offset + twin) / 2)
                      : weight(f, place.offset);
  }
  return slots;
}

std::vector<Plaintext> WeightDiagonals::encode(const Ring& ring, const Encoder& encoder,
                                               double scale) const {
  std::vector<Plaintext> plaintexts(places.size());
  ring.threads().for_each(
      places.size(), [&](size_t i) { plaintexts[i] = encoder.encode(values(places[i]), scale); });
  return plaintexts;
}

}  // namespace fheformer
