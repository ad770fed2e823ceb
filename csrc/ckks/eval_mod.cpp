#include "ckks/eval_mod.hpp"

#include <cmath>
#include <numbers>

#include "ckks/chebyshev.hpp"

namespace fheformer {
namespace {

// cos(2 pi range u / 2^doublings) as a series in w = T_2(u), by interpolation at Chebyshev nodes.
Series cosine_series(const Recipe& recipe) {
  const size_t nodes = recipe.eval_mod_degree + 1;
  const auto count = static_cast<double>(nodes);
  const double frequency = 2 * std::numbers::pi * recipe.eval_mod_range / (1 << recipe.doublings);
  Series series(nodes, Slots(1));
  for (size_t node = 0; node < nodes; ++node) {
    const double angle = std::numbers::pi * (static_cast<double>(node) + 0.5) / count;
    const double value = std::cos(frequency * std::cos(angle / 2));
    for (size_t k = 0; k < nodes; ++k) {
      series[k][0] += value * std::cos(static_cast<double>(k) * angle) * (k == 0 ? 1 : 2) / count;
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
  const Recipe& recipe = evaluator.parameters().recipe();
  const Basis last = input.basis.below(recipe.eval_mod_primes() - 1);
  for (size_t i = 0; i < recipe.doublings; ++i) {
    scale = std::sqrt(2 * scale * evaluator.parameters().top_value({last.low, last.high + i}));
  }
  // A quarter turn makes the cosine a sine.
  const Ciphertext square = double_angle(
      evaluator, evaluator.evaluate_linear(
                     {.weighted = {{&input, {1}}}, .constant = {-0.25 / recipe.eval_mod_range}},
                     input.basis, input.scale));
  Ciphertext cosine =
      ChebyshevEvaluator(evaluator, square, square.basis, ChebyshevEvaluator::Doubling::kHalveScale)
          .evaluate(cosine_series(recipe), scale);
  for (size_t i = 0; i < recipe.doublings; ++i) cosine = double_angle(evaluator, cosine);
  return cosine;
}

}  // namespace fheformer
