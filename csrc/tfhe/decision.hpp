// Which of some real numbers is the largest, and whether some others are small: a model's label and
// its health. One bootstrap tells a phase to six bits, so each question is asked at several
// magnifications, and the coarsest that is sure of its answer decides.
#pragma once

#include "tfhe/bootstrap.hpp"

namespace fheformer::tfhe {

inline constexpr int kCodeBits = 13;  // of the result: 0 if unhealthy, or else 1 + the label
inline constexpr size_t kMostLabels = 4096;
// A health value passes up to 0.91 times this share of a turn, and fails from 1.09 times on.
inline constexpr int kHealthBits = 28;

// The deviation that a comparison adds to the difference of two scores among `labels`, in turns.
double decision_noise(const Parameters& parameters, size_t labels);

// It reads samples under a foreign ternary secret, of any `dimension`.
class Decider {
 public:
  static size_t key_size(const Parameters& parameters, size_t dimension);
  static void write_keys(Bytes out, const Secret& secret, std::span<const i64> foreign);
  // `keys` has that size.
  Decider(const Context& context, size_t dimension, ConstBytes keys);

  // No two scores may differ by more than 0.47 turns. The first of near equals may win or lose.
  // Neither list is empty, and every health value must pass.
  Lwe decide(std::span<const Lwe> scores, std::span<const Lwe> healths) const;

 private:
  Bootstrapper bootstrapper() const { return {*context_, switching_, rotation_}; }
  Lwe from_foreign(const Lwe& x) const;
  // These four give a quarter turn for yes, and zero for no.
  Lwe is_positive(const Lwe& x) const;
  Lwe is_small(const Lwe& foreign) const;
  Lwe all_small(std::span<const Lwe> foreign) const;
  Lwe passes(std::span<const Lwe> terms, u64 threshold) const;
  Lwe select(const Lwe& condition, const Lwe& no, const Lwe& yes) const;

  const Context* context_;
  SwitchKey switching_;
  RotationKey rotation_;
  TraceKey trace_;
  Rows foreign_;
};

}  // namespace fheformer::tfhe
