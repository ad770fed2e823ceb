#include "ckks/dense.hpp"

#include <algorithm>
#include <bit>

namespace fheformer {

i64 DenseLayer::reach() const {
  const size_t widest = std::bit_ceil(std::max(inputs, outputs));
  return static_cast<i64>(std::min(widest, cyclic ? columns / 2 : columns));
}

TransformShape DenseLayer::shape() const {
  const auto blocks = [this](size_t features) { return (features + columns - 1) / columns; };
  const auto width = [this](size_t features, size_t block) {
    return static_cast<i64>(std::min(columns, features - block * columns));
  };
  TransformShape result{.inputs = blocks(inputs), .outputs = blocks(outputs), .period = columns};
  const i64 period = static_cast<i64>(columns), half = reach();
  for (size_t output = 0; output < result.outputs; ++output) {
    for (size_t input = 0; input < result.inputs; ++input) {
      const auto inside = [&](i64 offset) {
        return -width(outputs, output) < offset && offset < width(inputs, input);
      };
      const auto used = [&](i64 offset) {
        return inside(offset) || (cyclic && (inside(offset + period) || inside(offset - period)));
      };
      for (i64 offset = folded ? 0 : -half; offset < half; ++offset) {
        if (used(offset) || (folded && used(offset - half)))
          result.terms.push_back({output, input, 0, offset});
      }
    }
  }
  result.split_offsets();
  return result;
}

void DenseLayer::plan_keys(KeyPlan& plan, const Parameters& parameters, Basis basis) const {
  shape().plan_keys(plan, parameters, basis);
  if (!folded) return;
  need_key(plan, rotation_key(parameters, -reach(), basis), basis);
  need_key(plan, conjugation_key(parameters, basis.below()), basis.below());
}

LinearTransform DenseLayer::encode(const Context& context, double scale) const {
  const TransformShape planned = shape();
  const auto half = static_cast<size_t>(reach());
  const auto diagonal = [&](size_t index) {
    const Term& term = planned.terms[index];
    const auto weight = [&](size_t f, size_t offset) -> double {
      // A source before the row's start wraps to a huge unsigned number, and so is skipped too.
      const size_t source = cyclic ? (f + offset) & (columns - 1) : f + offset;
      const size_t row = term.output * columns + f, column = term.input * columns + source;
      const bool exists = source < columns && row < outputs && column < inputs;
      return exists ? weights[row * inputs + column] : 0;
    };
    const auto offset = static_cast<size_t>(term.giant * planned.giant_step + term.baby);
    Slots values(columns);
    for (size_t f = 0; f < columns; ++f) {
      values[f] = folded ? Complex(weight(f, offset) / 2, -weight(f, offset - half) / 2)
                         : weight(f, offset);
    }
    return values;
  };
  return {context, planned, diagonal, scale};
}

std::vector<Ciphertext> DenseLayer::apply(const Evaluator& evaluator,
                                          std::span<const Ciphertext* const> blocks, Basis basis,
                                          double scale) const {
  const LinearTransform product = encode(evaluator.context(), scale);
  if (!folded) return product.apply(evaluator, blocks, basis, true);

  const KeyId back = rotation_key(evaluator.parameters(), -reach(), basis);
  std::vector<Ciphertext> joined;
  std::vector<const Ciphertext*> pointers;
  joined.reserve(blocks.size());
  pointers.reserve(blocks.size());
  for (const Ciphertext* block : blocks) {
    joined.push_back(evaluator.join(*block, evaluator.switch_with(back, *block, basis), basis));
    pointers.push_back(&joined.back());
  }
  std::vector<Ciphertext> results = product.apply(evaluator, pointers, basis, true);
  for (Ciphertext& result : results) result = evaluator.twice_real(result);
  return results;
}

}  // namespace fheformer
