#include "ckks/bootstrap.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "ckks/eval_mod.hpp"

namespace fheformer {
namespace {

// A scale at which the noise of a rescale is negligible.
constexpr double kAmpleScale = 0x1p38;
// Over a stage's rounding noise. It keeps 17 bits of a message that lies 10 bits under q0.
constexpr double kLeastRaisingScale = 0x1p27;

// Scales with the given product, shared so that every stage adds the same rounding noise.
std::vector<double> share_scale(std::span<const DftStage> stages, double product) {
  for (const DftStage& stage : stages) product /= stage.rounding_noise();
  const double common = std::pow(product, 1.0 / static_cast<double>(stages.size()));
  std::vector<double> scales;
  scales.reserve(stages.size());
  for (const DftStage& stage : stages) scales.push_back(common * stage.rounding_noise());
  return scales;
}

// Of the coefficients on q0.
double message_scale(const Parameters& parameters, double bound) {
  return parameters.top_value({1, 0}) / (parameters.recipe().message_ratio * bound);
}

// Reads a ciphertext modulo q0 on `basis`, where it holds q0 * I more. The mask stays on q0, which
// is all that a switch from the sparse secret reads.
Ciphertext raise(const Context& context, Ciphertext x, Basis basis) {
  Poly body = context.device().raise(x.polys[0], context.parameters.primes(basis));
  return {{std::move(body), std::move(x.polys[1])}, basis, x.scale};
}

}  // namespace

double sine_gain(const Parameters& parameters, double bound) {
  // The last factor is the best linear fit to the sine, which quarters its worst error.
  const double angle = 2 * std::numbers::pi / parameters.recipe().message_ratio;
  return bound / angle * (1 + angle * angle / 8);
}

BootstrapPlan::BootstrapPlan(const Parameters& parameters, size_t period) {
  const Recipe& recipe = parameters.recipe();
  const size_t slots = parameters.slots();
  if (parameters.high().empty()) throw std::invalid_argument("these parameters cannot bootstrap");
  if (period < 2 || period > slots || !std::has_single_bit(period)) {
    throw std::invalid_argument(
        "a bootstrap's period must be a power of two from 2 to the slot count");
  }
  lowering = dft_stages(period, recipe.lowering);
  raising = dft_stages(period, recipe.raising);
  std::ranges::reverse(raising);

  const size_t stride = slots >> recipe.raising.back().butterflies;
  head_stages = period > stride ? 1 : 0;
  head = {.period = head_stages == 1 ? period : 1, .from_sparse = true};
  for (size_t steps = 0; steps < slots; steps += stride)
    head.terms.push_back({0, 0, 0, static_cast<i64>(steps)});
  for (size_t steps = period; steps < stride; steps *= 2) trace.push_back(static_cast<i64>(steps));
  while (raising_scales(parameters)[0] < kLeastRaisingScale * raising[0].rounding_noise() &&
         raised(parameters, 0).high < parameters.high().size())
    ++spare_primes;
}

void BootstrapPlan::plan_keys(KeyPlan& plan, const Parameters& parameters, size_t level) const {
  for (const DftStage& stage : lowering)
    stage.shape().plan_keys(plan, parameters, parameters.at_level(0));
  Basis basis = raised(parameters, level);
  need_key(plan, kToSparseKey, {1, 0});
  head.plan_keys(plan, parameters, basis);
  basis = basis.below(head_stages);
  for (const i64 steps : trace) need_key(plan, rotation_key(parameters, steps, basis), basis);
  for (const DftStage& stage : std::span(raising).subspan(head_stages)) {
    stage.shape().plan_keys(plan, parameters, basis);
    basis = basis.below();
  }
  basis = basis.below(spare_primes);
  need_key(plan, conjugation_key(parameters, basis), basis);
  need_key(plan, relinearization_key(parameters, basis), basis);
}

// The trace and the inverse FFT multiply x * q0 by the slot count, and taking the real part by 2.
std::vector<double> BootstrapPlan::raising_scales(const Parameters& parameters) const {
  Basis basis = raised(parameters, 0);
  double product = 1 / (2 * parameters.recipe().eval_mod_range *
                        static_cast<double>(parameters.slots()) * parameters.top_value({1, 0}));
  for (; basis.high > parameters.recipe().eval_mod_primes(); basis = basis.below())
    product *= parameters.top_value(basis);
  return share_scale(raising, product * eval_mod_input_scale(parameters, basis));
}

// On the way up, the stages carry the multiples of q0, which are far larger than the message.
RoundingNoise BootstrapPlan::noise(const Parameters& parameters, double bound) const {
  const Recipe& recipe = parameters.recipe();
  const double each = raising[0].rounding_noise() / raising_scales(parameters)[0];
  const auto variance = static_cast<double>(raising.size() * recipe.sparse_weight) / (6 * 12);
  RoundingNoise result{each * std::sqrt(variance) * recipe.message_ratio, {}};
  const std::vector<double> scales = share_scale(
      lowering, parameters.before_lowering(message_scale(parameters, bound) / parameters.scale(0)));
  for (size_t i = 0; i < scales.size(); ++i) {
    result.lowering.emplace_back(size_t{1} << lowering[i].end,
                                 lowering[i].rounding_noise() / scales[i] / std::sqrt(12));
  }
  return result;
}

Bootstrapper::Bootstrapper(const Context& context, size_t period)
    : context_(&context), period_(period), plan_(context.parameters, period) {
  const Parameters& parameters = context.parameters;
  for (const DftStage& stage : plan_.lowering)
    lowering_.push_back(stage.diagonals(stage.shape(), context.encoder, false));

  const std::vector<double> scales = plan_.raising_scales(parameters);
  if (plan_.head_stages == 0)
    raising_.emplace_back(context, plan_.head, [](size_t) { return Slots{1}; }, 1, true);
  for (size_t i = 0; i < scales.size(); ++i) {
    const TransformShape shape = i < plan_.head_stages ? plan_.head : plan_.raising[i].shape();
    std::vector<Slots> diagonals = plan_.raising[i].diagonals(shape, context.encoder, true);
    raising_.emplace_back(
        context, shape, [&](size_t term) { return std::move(diagonals[term]); }, scales[i], true);
  }
}

// Leaves the slots as coefficients at `scale`, modulo q0. The stages share the base primes above q0
// between them, and a prime goes as soon as the scale can spare it.
Ciphertext Bootstrapper::to_coefficients(const Evaluator& evaluator, Ciphertext x,
                                         double scale) const {
  const Parameters& parameters = context_->parameters;
  const double product = parameters.before_lowering(scale / x.scale);
  std::vector<double> scales = share_scale(plan_.lowering, product);
  const auto encode = [&](size_t i, bool keep) {
    return LinearTransform(
        *context_, plan_.lowering[i].shape(), [&](size_t term) { return lowering_[i][term]; },
        scales[i], keep);
  };
  // The last stage has the longest diagonals by far. At a power of two, a few encodings of it serve
  // every bound.
  const size_t last = scales.size() - 1;
  const LinearTransform* kept = nullptr;
  if (last > 0) {
    const double bits = std::round(std::log2(scales[last]));
    scales = share_scale(std::span(plan_.lowering).first(last), product / std::exp2(bits));
    scales.push_back(std::exp2(bits));
    const std::scoped_lock lock(encoding_);
    if (!last_lowering_.contains(bits)) last_lowering_.emplace(bits, encode(last, true));
    kept = &last_lowering_.at(bits);
  }
  for (size_t i = 0; i < scales.size(); ++i) {
    const bool rescale =
        i + 1 == scales.size() ||
        (x.basis.low > 2 && x.scale * scales[i] / parameters.top_value(x.basis) > kAmpleScale);
    x = i == last && kept != nullptr ? kept->apply(evaluator, x, x.basis, rescale)
                                     : encode(i, false).apply(evaluator, x, x.basis, rescale);
  }
  while (x.basis.low > 1) evaluator.rescale(x);
  return x;
}

// Leaves (x_re + i x_im) / (2 range) in the slots, where the coefficients are x * q0.
Ciphertext Bootstrapper::to_slots(const Evaluator& evaluator, const Ciphertext& raised) const {
  Ciphertext x = raising_[0].apply(evaluator, raised, raised.basis, plan_.head_stages == 1);
  for (const i64 steps : plan_.trace) x = evaluator.add(x, evaluator.rotate(x, steps));
  for (const LinearTransform& stage : std::span(raising_).subspan(1))
    x = stage.apply(evaluator, x, x.basis, true);
  for (size_t spare = 0; spare < plan_.spare_primes; ++spare) evaluator.rescale(x);
  x.scale = eval_mod_input_scale(context_->parameters, x.basis);
  return x;
}

std::vector<Ciphertext> Bootstrapper::refresh(const Evaluator& evaluator,
                                              std::span<const Ciphertext* const> inputs,
                                              double bound, size_t level) const {
  const Parameters& parameters = context_->parameters;
  if (level > parameters.levels() || !(bound >= kMinBound && bound <= kMaxBound)) {
    throw std::invalid_argument("a bootstrap's level or bound is out of range");
  }
  return expand(evaluator, lower(evaluator, inputs, message_scale(parameters, bound)),
                std::vector(inputs.size(), bound), level);
}

Ciphertext Bootstrapper::lower(const Evaluator& evaluator,
                               std::span<const Ciphertext* const> inputs, double scale) const {
  const Parameters& parameters = context_->parameters;
  if (inputs.empty() || inputs.size() > 2 || inputs.back()->scale != inputs[0]->scale) {
    throw std::invalid_argument("a bootstrap takes one ciphertext, or two of one scale");
  }
  Expression joined{.weighted = {{inputs[0], {1}}}};
  if (inputs.size() == 2) joined.weighted.push_back({inputs[1], {Complex(0, 1)}});
  return to_coefficients(
      evaluator, evaluator.evaluate_linear(joined, parameters.at_level(0), inputs[0]->scale),
      scale);
}

std::vector<Ciphertext> Bootstrapper::expand(const Evaluator& evaluator,
                                             const Ciphertext& coefficients,
                                             std::span<const double> bounds, size_t level) const {
  const Parameters& parameters = context_->parameters;
  Ciphertext sparse = evaluator.switch_with(kToSparseKey, coefficients, coefficients.basis);
  const Ciphertext x =
      to_slots(evaluator, raise(*context_, std::move(sparse), plan_.raised(parameters, level)));

  const Ciphertext mirror = evaluator.conjugate(x);
  std::vector<Ciphertext> parts;
  parts.push_back(evaluator.add(x, mirror));
  if (bounds.size() == 2) {
    const Complex i(0, 1);
    parts.push_back(
        evaluator.evaluate_linear({.weighted = {{&x, {-i}}, {&mirror, {i}}}}, x.basis, x.scale));
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] =
        eval_mod(evaluator, parts[i], parameters.scale(level) * sine_gain(parameters, bounds[i]));
    parts[i].scale = parameters.scale(level);
  }
  return parts;
}

}  // namespace fheformer
