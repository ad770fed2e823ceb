#include "ckks/bootstrap.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "ckks/eval_mod.hpp"

namespace fheformer {
namespace {

// Butterflies a stage. Raising runs on ten times the primes, where keys are large, so it takes
// more and smaller stages.
constexpr int kLoweringWidth = 5, kRaisingWidth = 4;
// A scale at which the noise of a rescale is negligible.
constexpr double kAmpleScale = 0x1p38;

// Scales with the given product, shared so that every stage adds the same rounding noise.
std::vector<double> share_scale(const std::vector<DftStage>& stages, double product) {
  for (const DftStage& stage : stages) product /= stage.rounding_noise();
  const double common = std::pow(product, 1.0 / static_cast<double>(stages.size()));
  std::vector<double> scales;
  scales.reserve(stages.size());
  for (const DftStage& stage : stages) scales.push_back(common * stage.rounding_noise());
  return scales;
}

// Reads a ciphertext modulo q0 under the sparse secret on `basis`, where it holds q0 * I more.
Ciphertext raise(const Evaluator& evaluator, const Ciphertext& x, Basis basis) {
  const Ring& ring = evaluator.ring();
  const Primes primes = evaluator.parameters().primes(basis);
  const std::vector<Lifted> lifted = Lifted::make(ring, {{x.polys.data(), {0}}});
  Poly body = ring.allocate(primes);
  ring.for_each_prime(primes, [&](size_t prime) { lifted[0].reduce(body[prime], prime); });

  const SwitchingKey& key = evaluator.key(kFromSparseKey, basis);
  Pair dense =
      switch_key(ring, Decomposition(ring, x.polys[1], {{0}}), key, primes, {{&body, nullptr}});
  divide_and_round(ring, dense, primes, key.gadget.specials);
  return {std::move(dense), basis, x.scale};
}

}  // namespace

double sine_gain(double bound) {
  // The last factor is the best linear fit to the sine, which quarters its worst error.
  const double angle = 2 * std::numbers::pi / kMessageRatio;
  return bound / angle * (1 + angle * angle / 8);
}

BootstrapPlan::BootstrapPlan(const Parameters& parameters, size_t period) {
  if (parameters.high().empty()) throw std::invalid_argument("these parameters cannot bootstrap");
  if (period < 2 || period > parameters.slots() || !std::has_single_bit(period)) {
    throw std::invalid_argument(
        "a bootstrap's period must be a power of two from 2 to the slot count");
  }
  lowering = dft_stages(period, kLoweringWidth);
  raising = dft_stages(period, kRaisingWidth);
  std::ranges::reverse(raising);
  for (size_t steps = period; steps < parameters.slots(); steps *= 2)
    trace.push_back(static_cast<i64>(steps));
}

void BootstrapPlan::plan_keys(KeyPlan& plan, const Parameters& parameters, size_t level) const {
  for (const DftStage& stage : lowering) stage.shape().plan_keys(plan, parameters, at_level(0));
  Basis basis = raised(level);
  need_key(plan, kToSparseKey, {1, 0});
  need_key(plan, kFromSparseKey, basis);
  for (const i64 steps : trace) need_key(plan, rotation_key(parameters, steps, basis), basis);
  for (const DftStage& stage : raising) {
    stage.shape().plan_keys(plan, parameters, basis);
    basis = basis.below();
  }
  need_key(plan, conjugation_key(parameters, basis), basis);
  need_key(plan, relinearization_key(parameters, basis), basis);
}

Bootstrapper::Bootstrapper(const Context& context, size_t period)
    : context_(&context), plan_(context.parameters, period) {
  const Parameters& parameters = context.parameters;
  for (const DftStage& stage : plan_.lowering)
    lowering_.push_back(stage.diagonals(context.encoder, false));

  // The trace and the inverse FFT multiply x * q0 by the slot count, and taking the real part by 2.
  Basis basis = plan_.raised(0);
  double product = 1 / (2 * kEvalModRange * static_cast<double>(parameters.slots()) *
                        parameters.top_value({1, 0}));
  for (; basis.high > kEvalModPrimes; basis = basis.below()) product *= parameters.top_value(basis);
  const std::vector<double> scales =
      share_scale(plan_.raising, product * eval_mod_input_scale(parameters, basis));
  for (size_t i = 0; i < scales.size(); ++i) {
    std::vector<Slots> diagonals = plan_.raising[i].diagonals(context.encoder, true);
    raising_.emplace_back(
        context, plan_.raising[i].shape(), [&](size_t term) { return std::move(diagonals[term]); },
        scales[i], true);
  }
}

// Leaves the slots as coefficients at `scale`, modulo q0. The stages share the two primes above q0
// between them, and a prime goes as soon as the scale can spare it.
Ciphertext Bootstrapper::to_coefficients(const Evaluator& evaluator, Ciphertext x,
                                         double scale) const {
  const Parameters& parameters = context_->parameters;
  const double product =
      scale / x.scale * parameters.top_value({2, 0}) * parameters.top_value({3, 0});
  const std::vector<double> scales = share_scale(plan_.lowering, product);
  for (size_t i = 0; i < scales.size(); ++i) {
    const LinearTransform stage(
        *context_, plan_.lowering[i].shape(), [&](size_t term) { return lowering_[i][term]; },
        scales[i]);
    const bool rescale = i + 1 == scales.size() ||
                         (x.basis.low == kBasePrimes &&
                          x.scale * scales[i] / parameters.top_value(x.basis) > kAmpleScale);
    x = stage.apply(evaluator, x, x.basis, rescale);
  }
  if (x.basis.low > 1) evaluator.rescale(x);
  return x;
}

// Leaves (x_re + i x_im) / (2 kEvalModRange) in the slots, where the coefficients are x * q0.
Ciphertext Bootstrapper::to_slots(const Evaluator& evaluator, Ciphertext x) const {
  for (const i64 steps : plan_.trace) x = evaluator.add(x, evaluator.rotate(x, steps));
  for (const LinearTransform& stage : raising_) x = stage.apply(evaluator, x, x.basis, true);
  x.scale = eval_mod_input_scale(context_->parameters, x.basis);
  return x;
}

std::vector<Ciphertext> Bootstrapper::refresh(const Evaluator& evaluator,
                                              std::span<const Ciphertext* const> inputs,
                                              double bound, size_t level) const {
  const Parameters& parameters = context_->parameters;
  if (inputs.empty() || inputs.size() > 2 || inputs.back()->scale != inputs[0]->scale) {
    throw std::invalid_argument("a bootstrap takes one ciphertext, or two of one scale");
  }
  if (level > parameters.levels() || !(bound >= kMinBound && bound <= kMaxBound)) {
    throw std::invalid_argument("a bootstrap's level or bound is out of range");
  }
  Expression joined{.weighted = {{inputs[0], {1}}}};
  if (inputs.size() == 2) joined.weighted.push_back({inputs[1], {Complex(0, 1)}});
  const Ciphertext x =
      to_coefficients(evaluator, evaluator.evaluate_linear(joined, at_level(0), inputs[0]->scale),
                      parameters.top_value({1, 0}) / (kMessageRatio * bound));
  return expand(evaluator, x, std::vector(inputs.size(), bound), level);
}

std::vector<Ciphertext> Bootstrapper::expand(const Evaluator& evaluator,
                                             const Ciphertext& coefficients,
                                             std::span<const double> bounds, size_t level) const {
  const Parameters& parameters = context_->parameters;
  const Ciphertext sparse = evaluator.switch_with(kToSparseKey, coefficients, coefficients.basis);
  const Ciphertext x = to_slots(evaluator, raise(evaluator, sparse, plan_.raised(level)));

  const Ciphertext mirror = evaluator.conjugate(x);
  std::vector<Ciphertext> parts;
  parts.push_back(evaluator.add(x, mirror));
  if (bounds.size() == 2) {
    const Complex i(0, 1);
    parts.push_back(
        evaluator.evaluate_linear({.weighted = {{&x, {-i}}, {&mirror, {i}}}}, x.basis, x.scale));
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = eval_mod(evaluator, parts[i], parameters.scale(level) * sine_gain(bounds[i]));
    parts[i].scale = parameters.scale(level);
  }
  return parts;
}

}  // namespace fheformer
