// Everything that a key or a stored program depends on. It mirrors fheformer/ir/recipe.py, which
// says what each field means. The converter chooses a recipe; the runtime only checks and runs it.
#pragma once

#include <stdexcept>
#include <vector>

#include "simd/modulus.hpp"

namespace fheformer {

struct StageRecipe {
  size_t butterflies;
  size_t baby_steps;
  std::vector<size_t> last_baby_steps;

  friend bool operator==(const StageRecipe&, const StageRecipe&) = default;
};

struct Recipe {
  size_t log_degree;
  std::vector<u64> low, high, special;
  bool insecure;
  size_t base_primes, base_specials;
  std::vector<size_t> digits;
  size_t response_degree, sparse_weight;
  double message_ratio, eval_mod_range;
  size_t eval_mod_degree, doublings;
  std::vector<StageRecipe> lowering, raising;
  bool trims_keys = false;

  // A squaring, the series, and the doublings.
  size_t eval_mod_primes() const;
  // log2 of a bound on the chance that one bootstrap meets a coefficient outside EvalMod's range.
  double log_failure() const;
  // Throws InvalidRecipe, naming the rule. A recipe comes from a file, so nothing is assumed.
  void validate() const;

  friend bool operator==(const Recipe&, const Recipe&) = default;
};

struct InvalidRecipe : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

}  // namespace fheformer
