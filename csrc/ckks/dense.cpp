#include "ckks/dense.hpp"

#include <algorithm>

namespace fheformer {

TransformShape DenseLayer::shape() const {
  const auto blocks = [this](size_t features) { return (features + columns - 1) / columns; };
  const auto width = [this](size_t features, size_t block) {
    return static_cast<i64>(std::min(columns, features - block * columns));
  };
  TransformShape result{.inputs = blocks(inputs), .outputs = blocks(outputs), .period = columns};
  const auto period = static_cast<i64>(columns);
  for (size_t output = 0; output < result.outputs; ++output) {
    for (size_t input = 0; input < result.inputs; ++input) {
      i64 first = 1 - width(outputs, output), end = width(inputs, input);
      if (cyclic && end - first > period) {
        first = 0;
        end = period;
      }
      for (i64 offset = first; offset < end; ++offset)
        result.terms.push_back({output, input, 0, offset});
    }
  }
  result.split_offsets();
  return result;
}

LinearTransform DenseLayer::encode(const Context& context, double scale) const {
  const TransformShape planned = shape();
  const auto diagonal = [&](size_t index) {
    const Term& term = planned.terms[index];
    const auto offset = static_cast<size_t>(term.giant * planned.giant_step + term.baby);
    Slots values(columns);
    for (size_t f = 0; f < columns; ++f) {
      // A source before the row's start wraps to a huge unsigned number, and so is skipped too.
      const size_t source = cyclic ? (f + offset) % columns : f + offset;
      const size_t row = term.output * columns + f, column = term.input * columns + source;
      if (source < columns && row < outputs && column < inputs)
        values[f] = weights[row * inputs + column];
    }
    return values;
  };
  return {context, planned, diagonal, scale};
}

}  // namespace fheformer
