// A toy ring with keys, and comparisons of slots.
#pragma once

#include <algorithm>
#include <random>

#include "ckks/evaluator.hpp"
#include "ckks/secret_key.hpp"
#include "tests/check.hpp"
#include "tests/recipes.hpp"

namespace fheformer::test {

struct InsecureRing {
  explicit InsecureRing(size_t levels, bool bootstraps = false, size_t log_degree = 10)
      : InsecureRing(sample_recipe(log_degree, levels, bootstraps)) {}
  explicit InsecureRing(Recipe recipe)
      : context(Parameters(std::move(recipe)), select_kernels(""), 2) {}

  Slots random_slots(size_t period, double bound = 1, bool complex = false) {
    std::uniform_real_distribution<double> uniform(-bound, bound);
    Slots values(period);
    for (Complex& value : values) value = {uniform(random), complex ? uniform(random) : 0};
    return values;
  }

  // Over every slot, with `expected` repeated to fill them.
  double worst_error(const Ciphertext& x, const Slots& expected) const {
    const Slots found = secret.decrypt(x, parameters.slots());
    double worst = 0;
    for (size_t j = 0; j < found.size(); ++j)
      worst = std::max(worst, std::abs(found[j] - expected[j % expected.size()]));
    return worst;
  }

  Context context;
  const Parameters& parameters = context.parameters;
  SecretKey secret{context};
  std::mt19937_64 random{5};
};

inline Slots rotated(Slots values, i64 steps) {
  std::rotate(values.begin(),
              values.begin() + static_cast<i64>(static_cast<u64>(steps) % values.size()),
              values.end());
  return values;
}

}  // namespace fheformer::test
