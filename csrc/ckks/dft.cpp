#include "ckks/dft.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fheformer {

TransformShape DftStage::shape() const {
  const i64 stride = i64{1} << first, radix = i64{1} << (end - first);
  TransformShape result{.period = size_t{1} << end};
  for (i64 k = cyclic ? 0 : 1 - radix; k < radix; ++k)
    result.terms.push_back({0, 0, 0, k * stride});
  const auto steps = static_cast<i64>(baby_steps);
  result.split_offsets(steps * stride, steps % 2 == 1 ? -(steps / 2) * stride : 0);
  return result;
}

std::vector<Slots> DftStage::diagonals(const TransformShape& planned, const Encoder& encoder,
                                       bool inverse) const {
  std::vector<Slots> result(planned.terms.size(), Slots(planned.period));
  for (size_t i = 0; i < result.size(); ++i) {
    const Term& term = planned.terms[i];
    const auto offset = static_cast<size_t>(term.giant * planned.giant_step + term.baby);
    for (size_t row = 0; row < planned.period; ++row) {
      const size_t column = cyclic ? (row + offset) % planned.period : row + offset;
      if (column >= planned.period) continue;
      // One path of butterflies joins a coefficient position to a slot position. Each butterfly
      // takes one more low bit from the slot, and multiplies if the coefficient's bit is set.
      const size_t slot = inverse ? column : row, coefficient = inverse ? row : column;
      Complex entry = 1;
      for (size_t half = size_t{1} << first; half < planned.period; half *= 2) {
        if ((coefficient & half) == 0) continue;
        entry = times(entry, encoder.twiddle(half, slot & (half - 1)));
        if ((slot & half) != 0) entry = -entry;
      }
      result[i][row] = inverse ? std::conj(entry) : entry;
    }
  }
  return result;
}

double DftStage::rounding_noise() const { return std::sqrt(std::ldexp(cyclic ? 1.0 : 2.0, end)); }

std::vector<DftStage> dft_stages(size_t period, std::span<const StageRecipe> recipe) {
  const int bits = std::countr_zero(period);
  std::vector<DftStage> stages;
  for (int first = 0; first < bits; first = stages.back().end) {
    const StageRecipe& stage = recipe[stages.size()];
    const int end = std::min(first + static_cast<int>(stage.butterflies), bits);
    const bool last = end == bits;
    stages.push_back(
        {first, end, last, last ? stage.last_baby_steps[end - first - 1] : stage.baby_steps});
  }
  return stages;
}

}  // namespace fheformer
