#include "ckks/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace fheformer {
namespace {

void require_primes(const Ciphertext& x, Basis basis) {
  if (!x.basis.contains(basis))
    throw std::invalid_argument("a ciphertext is below the level asked for");
}

}  // namespace

Evaluator::Evaluator(const Context& context, const EvaluationKeys& keys)
    : context_(&context), keys_(&keys) {
  if (keys.parameters() != context.parameters) {
    throw std::invalid_argument("the evaluation keys were made for other parameters");
  }
}

const SwitchingKey& Evaluator::key(KeyId id, Basis basis, size_t uses) const {
  key_switches_ += uses;
  return keys_->find(id, basis);
}

Ciphertext Evaluator::add(const Ciphertext& a, const Ciphertext& b) const {
  if (std::abs(a.scale / b.scale - 1) > 1e-9)
    throw std::invalid_argument("the scales of a sum differ");
  const Basis basis{std::min(a.basis.low, b.basis.low), std::min(a.basis.high, b.basis.high)};
  return {device().add(a.polys, b.polys, parameters().primes(basis)), basis, a.scale};
}

std::vector<Poly> Evaluator::expand(const Expression& expression, Basis basis, double scale) const {
  const Encoder& encoder = context_->encoder;
  Combination sum{.multiplier = expression.multiplier};
  for (const auto& [left, right] : expression.products) {
    require_primes(*left, basis);
    require_primes(*right, basis);
    sum.products.push_back({&left->polys, &right->polys});
  }
  for (const auto& [ciphertext, weights] : expression.weighted) {
    require_primes(*ciphertext, basis);
    sum.weighted.push_back(&ciphertext->polys);
    sum.plaintexts.push_back(encoder.encode(weights, scale / ciphertext->scale));
  }
  if (!expression.constant.empty())
    sum.plaintexts.push_back(encoder.encode(expression.constant, scale));
  return device().combine(sum, parameters().primes(basis));
}

Ciphertext Evaluator::evaluate_linear(const Expression& expression, Basis basis,
                                      double scale) const {
  if (!expression.products.empty()) throw std::logic_error("a product needs a rescale");
  std::vector<Poly> polys = expand(expression, basis, scale);
  return {{std::move(polys[0]), std::move(polys[1])}, basis, scale};
}

Ciphertext Evaluator::evaluate(const Expression& expression, Basis basis, double scale) const {
  if (expression.products.empty()) {
    Ciphertext result = evaluate_linear(expression, basis, scale);
    rescale(result);
    return result;
  }
  const KeyId id = relinearization_key(parameters(), basis);
  const SwitchingKey& relinearize = key(id, basis);
  const Route route = key_route(parameters(), id, basis);
  std::vector<Poly> polys = expand(expression, basis, scale);
  Pair result = device().switch_key(polys[2], route, relinearize, {{polys.data(), &polys[1]}});
  polys.clear();
  // Dividing by P and by the top prime together saves a pass of NTTs.
  device().finish_switch(result, route, parameters().primes(basis.below()),
                         {parameters().top(basis)});
  return {std::move(result), basis.below(), scale / parameters().top_value(basis)};
}

Ciphertext Evaluator::lower(const Ciphertext& x, size_t level) const {
  const Basis basis = parameters().at_level(level + 1);
  require_primes(x, basis);
  return evaluate({.weighted = {{&x, {1}}}}, basis,
                  parameters().scale(level) * parameters().top_value(basis));
}

void Evaluator::rescale(Ciphertext& x) const {
  device().divide_and_round(x.polys, parameters().primes(x.basis.below()),
                            {parameters().top(x.basis)}, {});
  x.scale /= parameters().top_value(x.basis);
  x.basis = x.basis.below();
  x.seed.reset();
}

Ciphertext Evaluator::rotate(const Ciphertext& x, i64 steps) const {
  return switch_with(rotation_key(parameters(), steps, x.basis), x, x.basis);
}

Ciphertext Evaluator::conjugate(const Ciphertext& x) const {
  return switch_with(conjugation_key(parameters(), x.basis), x, x.basis);
}

Ciphertext Evaluator::join(const Ciphertext& real, const Ciphertext& imaginary, Basis basis) const {
  return evaluate_linear({.weighted = {{&real, {1}}, {&imaginary, {Complex(0, 1)}}}}, basis,
                         real.scale);
}

Ciphertext Evaluator::twice_imaginary(const Ciphertext& x) const {
  const Ciphertext mirror = conjugate(x);
  const Complex i(0, 1);
  return evaluate_linear({.weighted = {{&x, {-i}}, {&mirror, {i}}}}, x.basis, x.scale);
}

Ciphertext Evaluator::switch_with(KeyId id, const Ciphertext& x, Basis basis) const {
  require_primes(x, basis);
  const Route route = key_route(parameters(), id, basis);
  Pair result = device().switch_key(x.polys[1], route, key(id, basis), {{x.polys.data(), nullptr}});
  device().finish_switch(result, route, route.primes);
  return {std::move(result), basis, x.scale};
}

}  // namespace fheformer
