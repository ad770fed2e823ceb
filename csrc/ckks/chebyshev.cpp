#include "ckks/chebyshev.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <stdexcept>

namespace fheformer {
namespace {

// Leaves the remainder in `series`, of degree under `split`, and returns the quotient by T_split.
// The degree is under 2 * split, so T_(split + j) = 2 T_split T_j - T_(split - j) does it in one
// pass.
Series divide(Series& series, size_t split) {
  Series quotient(series.begin() + static_cast<std::ptrdiff_t>(split), series.end());
  for (size_t j = 1; j < quotient.size(); ++j) {
    for (size_t slot = 0; slot < quotient[j].size(); ++slot) {
      series[split - j][slot] -= quotient[j][slot];
      quotient[j][slot] *= 2;
    }
  }
  series.resize(split);
  return quotient;
}

}  // namespace

size_t series_depth(size_t degree) { return std::bit_width(degree); }

Ciphertext ChebyshevEvaluator::evaluate(const Series& series, double scale) {
  if (series.size() < 2) throw std::invalid_argument("a series needs a degree of 1 or more");
  const size_t depth = series_depth(series.size() - 1);
  baby_steps_ = size_t{1} << std::max<size_t>(depth / 2, 1);
  return evaluate_within(series, depth, scale);
}

// The result is `depth` primes below x. The whole chain of remainders joins one expression, and so
// shares one relinearisation.
Ciphertext ChebyshevEvaluator::evaluate_within(Series series, size_t depth, double scale) {
  const Basis basis = basis_.below(depth - 1);
  const double product_scale = scale * evaluator_->parameters().top_value(basis);
  const size_t leaf_degree = std::min(baby_steps_, size_t{1} << (depth - 1));

  Expression expression;
  std::deque<Ciphertext> quotients;
  while (series.size() - 1 > leaf_degree) {
    const size_t split = std::bit_floor(series.size() - 1);
    const Ciphertext& giant = power(split);
    Series quotient = divide(series, split);
    if (quotient.size() == 1) {
      expression.weighted.push_back({&giant, std::move(quotient[0])});
      continue;
    }
    quotients.push_back(
        evaluate_within(std::move(quotient), depth - 1, product_scale / giant.scale));
    expression.products.push_back({&quotients.back(), &giant});
  }
  for (size_t k = 1; k < series.size(); ++k)
    expression.weighted.push_back({&power(k), std::move(series[k])});
  expression.constant = std::move(series[0]);
  return evaluator_->evaluate(expression, basis, product_scale);
}

const Ciphertext& ChebyshevEvaluator::power(size_t degree) {
  if (degree == 1) return *x_;
  if (!powers_.contains(degree)) {
    const size_t a = std::bit_ceil(degree) / 2, b = degree - a;
    powers_.emplace(degree, next_power(power(a), power(b), a == b ? nullptr : &power(a - b),
                                       basis_.below(std::countr_zero(a))));
  }
  return powers_.at(degree);
}

Ciphertext ChebyshevEvaluator::next_power(const Ciphertext& a, const Ciphertext& b,
                                          const Ciphertext* difference, Basis basis) const {
  const bool halve = doubling_ == Doubling::kHalveScale;
  Expression expression{.products = {{&a, &b}}, .multiplier = halve ? 1U : 2U};
  if (difference == nullptr) {
    expression.constant = {-1};
  } else {
    expression.weighted = {{difference, {-1}}};
  }
  return evaluator_->evaluate(expression, basis, a.scale * b.scale / (halve ? 2 : 1));
}

Ciphertext ChebyshevEvaluator::guard(size_t depth, Basis basis) {
  size_t known = 0;
  while (known + 1 < depth && powers_.contains(size_t{2} << known)) ++known;
  // The squarings that remain run as low in the chain as they can.
  const Ciphertext* last = &power(size_t{1} << known);
  Ciphertext result;
  for (; known < depth; ++known, last = &result) {
    result = next_power(*last, *last, nullptr, {basis.low + depth - known, basis.high});
  }
  return result;
}

}  // namespace fheformer
