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

Ciphertext elementwise(const Context& context, decltype(KernelSet::add) kernel, const Ciphertext& a,
                       const Ciphertext& b) {
  if (std::abs(a.scale / b.scale - 1) > 1e-9)
    throw std::invalid_argument("the scales of a sum differ");
  const Basis basis{std::min(a.basis.low, b.basis.low), std::min(a.basis.high, b.basis.high)};
  const Ring& ring = context.ring;
  const Primes primes = context.parameters.primes(basis);
  Pair polys{ring.allocate(primes), ring.allocate(primes)};
  ring.for_each_prime(primes, [&](size_t prime) {
    for (size_t half = 0; half < 2; ++half) {
      kernel(polys[half][prime], a.polys[half][prime], b.polys[half][prime], ring.degree(),
             ring.modulus(prime));
    }
  });
  return {std::move(polys), basis, a.scale};
}

// One limb of an Expression, chunk by chunk.
class ExpressionLimb {
 public:
  // `plaintexts` are the weights in order, then the constant if there is one.
  ExpressionLimb(const Ring& ring, const Expression& expression,
                 const std::vector<Plaintext>& plaintexts, size_t prime)
      : ring_(ring), expression_(expression), plaintexts_(plaintexts), prime_(prime) {
    for (const Plaintext& plain : plaintexts) {
      runs_.push_back(ring.limb());
      plain.to_runs(runs_.back().get(), ring, prime);
    }
  }

  void write(std::vector<Poly>& out) {
    const KernelSet& kernels = ring_.kernels();
    const Modulus& q = ring_.modulus(prime_);
    thread_local AlignedWords scratch;
    chunks_ = scratch.reserve(plaintexts_.size() * kStride);
    for (size_t x = 0; x < ring_.degree(); x += kChunk) {
      for (size_t i = 0; i < plaintexts_.size(); ++i) {
        const size_t run = ring_.degree() / plaintexts_[i].coefficients.size();
        if (x % run == 0) expand_runs(chunks_ + i * kStride, runs_[i].get(), run, x, kChunk);
      }
      for (size_t power = 0; power < out.size(); ++power) {
        gather_terms(power, x);
        kernels.dot(out[power][prime_] + x, {left_.data(), right_.data(), left_.size()}, kChunk, q);
      }
      if (!expression_.constant.empty()) {
        u64* body = out[0][prime_] + x;
        kernels.add(body, body, chunks_ + expression_.weighted.size() * kStride, kChunk, q);
      }
    }
  }

 private:
  static constexpr size_t kStride = kChunk + 8;

  // The factors of the coefficient of s^power, at position x.
  void gather_terms(size_t power, size_t x) {
    left_.clear();
    right_.clear();
    for (const Expression::Product& product : expression_.products) {
      for (size_t i = power / 2; i <= std::min<size_t>(power, 1); ++i) {
        left_.insert(left_.end(), expression_.multiplier, product.left->polys[i][prime_] + x);
        right_.insert(right_.end(), expression_.multiplier,
                      product.right->polys[power - i][prime_] + x);
      }
    }
    for (size_t i = 0; power < 2 && i < expression_.weighted.size(); ++i) {
      left_.push_back(expression_.weighted[i].ciphertext->polys[power][prime_] + x);
      right_.push_back(chunks_ + i * kStride);
    }
  }

  const Ring& ring_;
  const Expression& expression_;
  const std::vector<Plaintext>& plaintexts_;
  size_t prime_;
  std::vector<Limb> runs_;
  u64* chunks_ = nullptr;
  std::vector<const u64*> left_, right_;
};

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
  return elementwise(*context_, ring().kernels().add, a, b);
}

Ciphertext Evaluator::subtract(const Ciphertext& a, const Ciphertext& b) const {
  return elementwise(*context_, ring().kernels().subtract, a, b);
}

std::vector<Poly> Evaluator::expand(const Expression& expression, Basis basis, double scale) const {
  for (const Expression::Product& product : expression.products) {
    require_primes(*product.left, basis);
    require_primes(*product.right, basis);
  }
  std::vector<Plaintext> plaintexts;
  for (const Expression::Weighted& term : expression.weighted) {
    require_primes(*term.ciphertext, basis);
    plaintexts.push_back(context_->encoder.encode(term.weights, scale / term.ciphertext->scale));
  }
  if (!expression.constant.empty())
    plaintexts.push_back(context_->encoder.encode(expression.constant, scale));

  const Primes primes = parameters().primes(basis);
  std::vector<Poly> polys(expression.products.empty() ? 2 : 3);
  for (Poly& poly : polys) poly = ring().allocate(primes);
  ring().for_each_prime(primes, [&](size_t prime) {
    ExpressionLimb(ring(), expression, plaintexts, prime).write(polys);
  });
  return polys;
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
  Pair result = switch_key(ring(), Decomposition(ring(), polys[2], route), relinearize,
                           {{polys.data(), &polys[1]}});
  polys.clear();
  // Dividing by P and by the top prime together saves a pass of NTTs.
  finish_switch(ring(), result, route, parameters().primes(basis.below()),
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
  divide_and_round(ring(), x.polys, parameters().primes(x.basis.below()),
                   {parameters().top(x.basis)});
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
  Pair result = switch_key(ring(), Decomposition(ring(), x.polys[1], route), key(id, basis),
                           {{x.polys.data(), nullptr}});
  finish_switch(ring(), result, route, route.primes);
  return {std::move(result), basis, x.scale};
}

}  // namespace fheformer
