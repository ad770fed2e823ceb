// Recipes for the C++ tests and benchmarks, shaped like those that the converter makes.
#pragma once

#include <algorithm>

#include "ckks/recipe.hpp"
#include "ring/primes.hpp"

namespace fheformer::test {

inline std::vector<StageRecipe> even_stages(size_t bits, size_t width) {
  std::vector<StageRecipe> stages;
  for (size_t first = 0; first < bits; first += width) {
    std::vector<size_t> last{2, 2, 4, 4, 8, 8};
    last.resize(std::min(width, bits - first));
    stages.push_back({last.size(), std::min<size_t>(8, size_t{1} << last.size()), last});
  }
  return stages;
}

// It is secure from a ring of 2^16 on.
inline Recipe sample_recipe(size_t log_degree, size_t levels, bool bootstraps, int scale_bits = 40,
                            size_t specials = 8, size_t base_primes = 3) {
  const size_t degree = size_t{1} << log_degree;
  Recipe recipe{.log_degree = log_degree,
                .low = {},
                .high = {},
                .special = {},
                .insecure = log_degree < 16,
                .base_primes = base_primes,
                .base_specials = base_primes,
                .digits = {},
                .response_degree = std::min<size_t>(degree / 16, 4096),
                .sparse_weight = 32,
                .message_ratio = 724,
                .eval_mod_range = 12.5,
                .eval_mod_degree = 15,
                .doublings = 3,
                .lowering = even_stages(log_degree - 1, 5),
                .raising = even_stages(log_degree - 1, 4)};
  std::vector<u64> taken;
  int room = 0;
  const auto append = [&](std::vector<u64>& part, size_t count, int bits) {
    for (size_t i = 0; i < count; ++i) {
      part.push_back(taken.emplace_back(next_ntt_prime(bits, degree, taken)));
      if (&part == &recipe.special) continue;
      if (room < bits) {
        recipe.digits.push_back(0);
        room = 48 * static_cast<int>(specials) - 5;
      }
      ++recipe.digits.back();
      room -= bits;
    }
  };
  append(recipe.low, 1, 40);
  append(recipe.low, base_primes - 1, 47);
  append(recipe.low, levels, scale_bits);
  append(recipe.high, bootstraps ? 8 : 0, 50);
  append(recipe.high, bootstraps ? 4 : 0, 43);
  append(recipe.special, specials, 48);
  return recipe;
}

}  // namespace fheformer::test
