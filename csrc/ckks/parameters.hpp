// A checked recipe, and its modulus chain. From the bottom:
//
//   q0 | slots-to-coefficients | one per level | EvalMod | coefficients-to-slots | P
//   `--------- base ----------'
//   `------------------- low -----------------' `------------- high ------------'
//
// A bootstrap raises to only as many low primes as the next stretch of the program needs, plus the
// high ones, which it then uses up.
#pragma once

#include <compare>

#include "ckks/recipe.hpp"
#include "rlwe/switching_key.hpp"

namespace fheformer {

// The first `low` of the low primes and the first `high` of the high ones.
struct Basis {
  size_t low = 0;
  size_t high = 0;

  // What a rescale leaves.
  Basis below(size_t primes = 1) const;
  bool contains(Basis other) const { return low >= other.low && high >= other.high; }
  friend bool operator==(Basis, Basis) = default;
};

class Parameters {
 public:
  // Throws InvalidRecipe unless the recipe is sound, and secure or marked as insecure.
  explicit Parameters(Recipe recipe);

  const Recipe& recipe() const { return recipe_; }
  int log_degree() const { return static_cast<int>(recipe_.log_degree); }
  size_t degree() const { return size_t{1} << recipe_.log_degree; }
  size_t slots() const { return degree() / 2; }
  size_t levels() const { return low().size() - recipe_.base_primes; }
  bool insecure() const { return recipe_.insecure; }
  const std::vector<u64>& low() const { return recipe_.low; }
  const std::vector<u64>& high() const { return recipe_.high; }
  const std::vector<u64>& special() const { return recipe_.special; }

  Basis at_level(size_t level) const { return {recipe_.base_primes + level, 0}; }
  const std::vector<u64>& all_primes() const { return all_; }
  Basis full() const { return {low().size(), high().size()}; }
  Primes primes(Basis basis) const;
  double bits(const Primes& primes) const;
  // The prime that a rescale removes.
  size_t top(Basis basis) const;
  double top_value(Basis basis) const { return static_cast<double>(all_[top(basis)]); }
  // `scale` times the base primes above q0, which the way down to q0 divides by.
  double before_lowering(double scale) const;

  // The scale of every program value at `level`: a product of two rescales to the next one down.
  double scale(size_t level) const { return scales_.at(level); }

  // How many special primes a key for `basis` has, and the first `count` of them.
  size_t special_count(Basis basis) const;
  Primes specials(size_t count) const;
  // The recipe's digits span the whole chain, so a key for a larger basis serves a smaller one.
  Gadget gadget(Basis basis) const;

  friend bool operator==(const Parameters&, const Parameters&) = default;

 private:
  Recipe recipe_;
  std::vector<u64> all_;
  std::vector<double> scales_;
};

}  // namespace fheformer
