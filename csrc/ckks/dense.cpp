#include "ckks/dense.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <stdexcept>

namespace fheformer {

DenseLayer::Offsets DenseLayer::offsets() const {
  if (cyclic) {
    const size_t widest = std::bit_ceil(std::max(inputs, outputs));
    const auto reach = static_cast<i64>(std::min(widest, columns / 2));
    return {folded ? 0 : -reach, reach, -reach};
  }
  const auto ahead = static_cast<i64>(std::min(inputs, columns));
  const auto behind = static_cast<i64>(std::min(outputs, columns));
  if (!folded) return {-behind, ahead, 0};
  // Giant steps start from offset 0, so the real part takes the half that holds it.
  const i64 half = (ahead + behind + 1) / 2;
  return ahead > behind ? Offsets{-behind, half - behind, half}
                        : Offsets{ahead - half, ahead, -half};
}

TransformShape DenseLayer::shape() const {
  constexpr size_t kMostCopies = 64;
  const auto blocks = [this](size_t features) { return (features + columns - 1) / columns; };
  const auto width = [this](size_t features, size_t block) {
    return static_cast<i64>(std::min(columns, features - block * columns));
  };
  TransformShape result{.inputs = blocks(inputs), .outputs = blocks(outputs), .period = columns};
  const i64 period = static_cast<i64>(columns);
  const Offsets range = offsets();
  for (size_t output = 0; output < result.outputs; ++output) {
    for (size_t input = 0; input < result.inputs; ++input) {
      const auto inside = [&](i64 offset) {
        return -width(outputs, output) < offset && offset < width(inputs, input);
      };
      const auto used = [&](i64 offset) {
        return inside(offset) || (cyclic && (inside(offset + period) || inside(offset - period)));
      };
      for (i64 offset = range.first; offset < range.end; ++offset) {
        if (used(offset) || (folded && used(offset + range.twin)))
          result.terms.push_back({output, input, 0, offset});
      }
    }
  }
  result.split_offsets(giant_step);
  if (copies == 1) return result;
  if (copies == 0 || copies > kMostCopies || giant_step == 0 || giant_step % copies != 0)
    throw std::invalid_argument("the copies must divide the giant step, and be 64 at the most");
  result.inputs *= copies;
  for (Term& term : result.terms) {
    term.input = term.input * copies + term.baby / copy_step();
    term.baby %= copy_step();
  }
  return result;
}

void DenseLayer::plan_keys(KeyPlan& plan, const Parameters& parameters, Basis basis) const {
  shape().plan_keys(plan, parameters, basis);
  if (copies > 1) need_key(plan, rotation_key(parameters, copy_step(), basis), basis);
  if (!folded) return;
  need_key(plan, rotation_key(parameters, offsets().twin, basis), basis);
  need_key(plan, conjugation_key(parameters, basis.below()), basis.below());
}

LinearTransform DenseLayer::encode(const Context& context, double scale) const {
  TransformShape planned = shape();
  const auto twin = static_cast<u64>(offsets().twin);
  WeightDiagonals diagonals{weights, outputs, inputs, columns, cyclic, folded, twin, {}, resident};
  for (const Term& term : planned.terms) {
    const auto offset = static_cast<u64>(term.giant * planned.giant_step + term.baby);
    diagonals.places.push_back({term.output * columns, term.input / copies * columns,
                                offset + term.input % copies * copy_step(),
                                planned.moved_back(term)});
  }
  return {context, std::move(planned), context.device().encode(diagonals, scale), scale};
}

std::vector<Ciphertext> DenseLayer::apply(const Evaluator& evaluator,
                                          std::span<const Ciphertext* const> blocks, Basis basis,
                                          double scale) const {
  const auto rotated = [&](const Ciphertext& x, i64 steps) {
    return evaluator.switch_with(rotation_key(evaluator.parameters(), steps, basis), x, basis);
  };
  std::deque<Ciphertext> made;
  std::vector<const Ciphertext*> operands;
  for (const Ciphertext* block : blocks) {
    if (folded)
      block = &made.emplace_back(evaluator.join(*block, rotated(*block, offsets().twin), basis));
    operands.push_back(block);
    for (size_t copy = 1; copy < copies; ++copy)
      operands.push_back(&made.emplace_back(rotated(*operands.back(), copy_step())));
  }
  std::vector<Ciphertext> results =
      encode(evaluator.context(), scale).apply(evaluator, operands, basis, true);
  if (!folded) return results;
  for (Ciphertext& result : results) result = evaluator.twice_real(result);
  return results;
}

}  // namespace fheformer
