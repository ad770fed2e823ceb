#include "ckks/eval_mod.hpp"

#include <cmath>
#include <numbers>

#include "ckks/chebyshev.hpp"

namespace fheformer {
namespace {

constexpr size_t kDoublings = 3;

// cos(2 pi K u / 8) as a series in w = T_2(u), by interpolation at Chebyshev nodes.
Series cosine_series() {
  constexpr size_t kNodes = kEvalModDegree + 1;
  constexpr double kFrequency = 2 * std::numbers::pi * kEvalModRange / (1 << kDoublings);
  Series series(kNodes, Slots(1));
  for (size_t node = 0; node < kNodes; ++node) {
    const double angle = std::numbers::pi * (static_cast<double>(node) + 0.5) / kNodes;
    const double value = std::cos(kFrequency * std::cos(angle / 2));
    for (size_t k = 0; k < kNodes; ++k) {
      series[k][0] += value * std::cos(static_cast<double>(k) * angle) * (k == 0 ? 1 : 2) / kNodes;
    }
  }
  return series;
}

// 2 x^2 - 1, with the 2 taken out of the scale.
Ciphertext double_angle(const Evaluator& evaluator, const Ciphertext& x) {
  return evaluator.evaluate({.products = {{&x, &x}}, .constant = {-1}}, x.basis,
                            x.scale * x.scale / 2);
}

}  // namespace

double eval_mod_input_scale(const Parameters& parameters, Basis basis) {
  return 2 * parameters.top_value(basis);
}

Ciphertext eval_mod(const Evaluator& evaluator, const Ciphertext& input, double scale) {
  const Series series = cosine_series();
  const Basis last = input.basis.below(kEvalModPrimes - 1);
  for (size_t i = 0; i < kDoublings; ++i) {
    scale = std::sqrt(2 * scale * evaluator.parameters().top_value({last.low, last.high + i}));
  }
  // A quarter turn makes the cosine a sine.
  const Ciphertext square = double_angle(
      evaluator,
      evaluator.evaluate_linear({.weighted = {{&input, {1}}}, .constant = {-0.25 / kEvalModRange}},
                                input.basis, input.scale));
  Ciphertext cosine =
      ChebyshevEvaluator(evaluator, square, square.basis, ChebyshevEvaluator::Doubling::kHalveScale)
          .evaluate(series, scale);
  for (size_t i = 0; i < kDoublings; ++i) cosine = double_angle(evaluator, cosine);
  return cosine;
}

}  // namespace fheformer
