#include "ckks/recipe.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <set>
#include <span>
#include <string>

#include "ring/primes.hpp"
#include "rlwe/key_switch.hpp"

namespace fheformer {
namespace {

using Chain = std::span<const u64>;

void require_rule(bool condition, const std::string& broken) {
  if (!condition) throw InvalidRecipe(broken);
}

template <class Number>
void require_within(const std::string& name, Number value, size_t least, size_t most) {
  require_rule(value >= static_cast<Number>(least) && value <= static_cast<Number>(most),
               name + " must be from " + std::to_string(least) + " to " + std::to_string(most));
}

double chain_bits(Chain primes) {
  double total = 0;
  for (const u64 prime : primes) total += std::log2(static_cast<double>(prime));
  return total;
}

// std::lgamma writes to a global.
double log2_factorial(size_t n) {
  double total = 0;
  for (size_t k = 2; k <= n; ++k) total += std::log2(static_cast<double>(k));
  return total;
}

void validate_primes(const Recipe& recipe) {
  constexpr size_t kMostPrimes = 120;
  constexpr int kMinPrimeBits = 28;
  require_within("log_degree", recipe.log_degree, 10, 17);
  require_within("base_primes", recipe.base_primes, 2, 5);
  require_rule(recipe.low.size() > recipe.base_primes, "it has no level");
  require_rule(recipe.special.size() >= 2, "it has fewer than two special primes");
  const size_t count = recipe.low.size() + recipe.high.size() + recipe.special.size();
  require_rule(count <= kMostPrimes, "it has more than 120 primes");
  std::set<u64> seen;
  for (const auto* part : {&recipe.low, &recipe.high, &recipe.special}) {
    for (const u64 prime : *part) {
      require_rule(prime >> (kMinPrimeBits - 1) != 0 && prime >> kMaxPrimeBits == 0 &&
                       prime % (u64{2} << recipe.log_degree) == 1 && is_prime(prime),
                   std::to_string(prime) + " is not a prime of 28 to 50 bits that is 1 modulo 2N");
      require_rule(seen.insert(prime).second, "a prime is repeated");
    }
  }
}

void validate_digits(const Recipe& recipe) {
  const auto fits = [&](Chain digit, size_t specials) {
    return chain_bits(digit) + kDigitSlackBits <= chain_bits(Chain(recipe.special).first(specials));
  };
  std::vector<u64> chain = recipe.low;
  chain.insert(chain.end(), recipe.high.begin(), recipe.high.end());
  require_within("the number of digits", recipe.digits.size(), 1, kMaxDigits);
  Chain rest(chain);
  for (const size_t size : recipe.digits) {
    require_rule(size >= 1 && size <= rest.size(), "its digits do not add up to its primes");
    require_rule(fits(rest.first(size), recipe.special.size()),
                 "a digit is too large for the special primes");
    rest = rest.subspan(size);
  }
  require_rule(rest.empty(), "its digits do not add up to its primes");
  require_within("base_specials", recipe.base_specials, 2, recipe.special.size());
  require_rule(recipe.base_specials == recipe.special.size() ||
                   fits(Chain(chain).first(recipe.base_primes), recipe.base_specials),
               "the base primes are too large for base_specials");
}

void validate_stages(const std::string& name, std::span<const StageRecipe> stages, size_t bits) {
  size_t total = 0;
  for (const StageRecipe& stage : stages) {
    require_within("a " + name + " stage's butterflies", stage.butterflies, 1, 6);
    require_rule(stage.last_baby_steps.size() == stage.butterflies,
                 "a " + name + " stage needs last_baby_steps for each butterfly");
    for (const size_t steps : stage.last_baby_steps + Primes{stage.baby_steps})
      require_within("a " + name + " stage's baby steps", steps, 1, size_t{1} << stage.butterflies);
    total += stage.butterflies;
  }
  require_rule(total == bits, "the " + name + " stages do not span the slots");
}

// log2 of a bound on what the series' error does to a refreshed value of size 1. The first term
// left out is a Bessel function, and a doubling at most quadruples an error.
double log_series_error(const Recipe& recipe) {
  const size_t order = 2 * (recipe.eval_mod_degree + 1);
  const auto doublings = static_cast<double>(recipe.doublings);
  const double half_frequency = std::numbers::pi * recipe.eval_mod_range / std::exp2(doublings);
  return static_cast<double>(order) * std::log2(half_frequency) - log2_factorial(order) +
         2 * doublings + std::log2(recipe.message_ratio);
}

void validate_bootstrap(const Recipe& recipe) {
  constexpr double kMostLogFailure = -40, kMostLogSeriesError = -14, kLeastStageBits = 17;
  require_within("sparse_weight", recipe.sparse_weight, 2, 256);
  require_within("message_ratio", recipe.message_ratio, 128, 1 << 16);
  require_within("eval_mod_range", recipe.eval_mod_range, 1, 128);
  require_within("eval_mod_degree", recipe.eval_mod_degree, 2, 127);
  require_within("doublings", recipe.doublings, 0, 8);
  validate_stages("lowering", recipe.lowering, recipe.log_degree - 1);
  validate_stages("raising", recipe.raising, recipe.log_degree - 1);
  require_rule(recipe.log_failure() <= kMostLogFailure,
               "eval_mod_range does not cover a sparse secret of weight " +
                   std::to_string(recipe.sparse_weight));
  require_rule(log_series_error(recipe) <= kMostLogSeriesError,
               "eval_mod_degree and doublings are too small for eval_mod_range");
  if (recipe.high.empty()) return;
  require_rule(recipe.high.size() >= recipe.eval_mod_primes() + recipe.raising.size(),
               "the high primes are too few for EvalMod and the raising stages");
  // Its squarings would let the scale run away.
  const auto [least, most] =
      std::ranges::minmax(Chain(recipe.high).first(recipe.eval_mod_primes()));
  require_rule(most - least < least / 8, "EvalMod's primes differ in size");
  // What is left for the diagonals between a level's scale and a message's place on q0.
  const double spare = chain_bits(Chain(recipe.low).first(recipe.base_primes)) -
                       chain_bits(Chain(recipe.low).subspan(recipe.base_primes, 1)) -
                       std::log2(recipe.message_ratio);
  require_rule(spare >= kLeastStageBits * static_cast<double>(recipe.lowering.size()),
               "the base primes are too few for the lowering stages");
}

// Each secret with the largest modulus that anything is under it. Secret::sample checks again.
void validate_security(const Recipe& recipe) {
  const auto require_limit = [](const std::string& name, SecretKind kind, size_t degree,
                                double bits) {
    try {
      require_secure(kind, degree, bits);
    } catch (const std::invalid_argument& error) {
      throw InvalidRecipe("its " + name + " secret is too weak: " + error.what());
    }
  };
  const size_t degree = size_t{1} << recipe.log_degree;
  const double lowest = chain_bits(std::vector{recipe.low[0], recipe.special[0]});
  require_limit("main", SecretKind::kDense, degree,
                chain_bits(recipe.low) + chain_bits(recipe.high) + chain_bits(recipe.special));
  require_limit("response", SecretKind::kDense, recipe.response_degree, lowest);
  require_rule(recipe.sparse_weight >= kLeastSparseWeight,
               "its sparse secret is too weak: a weight under 32 is below 128-bit security");
  if (!recipe.high.empty()) require_limit("sparse", SecretKind::kSparse, degree, lowest);
}

}  // namespace

size_t Recipe::eval_mod_primes() const { return 1 + std::bit_width(eval_mod_degree) + doublings; }

// A coefficient's integer part is the rounded sum of one uniform term for each unit of weight. Its
// tail is under a simplex's volume, and under that of the normal law with the same variance.
double Recipe::log_failure() const {
  const auto weight = static_cast<double>(sparse_weight);
  const double reach = std::floor(eval_mod_range - 0.5) + 0.5;
  const double simplex =
      weight * std::log2(std::max(weight / 2 - reach, 0.0)) - log2_factorial(sparse_weight);
  const double normal = -6 * reach * reach / weight * std::numbers::log2e;
  return std::min(simplex, normal) + 1 + static_cast<double>(log_degree);
}

void Recipe::validate() const {
  validate_primes(*this);
  require_within("response_degree", response_degree, 64, size_t{1} << log_degree);
  require_rule(std::has_single_bit(response_degree), "response_degree is not a power of two");
  if (!insecure) validate_security(*this);
  validate_digits(*this);
  validate_bootstrap(*this);
}

}  // namespace fheformer
