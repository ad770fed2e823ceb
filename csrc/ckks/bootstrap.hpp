// CKKS bootstrapping, slots-to-coefficients first (Bae, Cheon, Kim and Stehle, Eurocrypt 2024),
// through an ephemeral sparse secret (Bossuat, Troncoso-Pastoriza and Hubaux, ePrint 2022/024).
//
// Real slots fill only half of the coefficients, so one tensor needs one EvalMod. A second tensor
// rides in the other half and shares everything else.
#pragma once

#include "ckks/dft.hpp"

namespace fheformer {

// Outside these bounds on the slots, the scales inside a bootstrap lose their precision.
inline constexpr double kMinBound = 0x1p-4, kMaxBound = 0x1p16;

// A coefficient of x * q0 comes out of a bootstrap as this times sin(2 pi x).
double sine_gain(const Parameters& parameters, double bound);

// The deviations that rounding the diagonals of a bootstrap's transforms leaves in a real slot.
struct RoundingNoise {
  double raising;  // over the bound
  // For each stage, its span, and its noise over the root mean square of that many slots.
  std::vector<std::pair<size_t, double>> lowering;
};

// The transforms of a bootstrap of slots that repeat with `period`, which is 2 or more.
class BootstrapPlan {
 public:
  BootstrapPlan(const Parameters& parameters, size_t period);

  std::vector<DftStage> lowering;  // slots to coefficients, in order of use
  std::vector<DftStage> raising;   // coefficients to slots, in order of use
  // Leaves the sparse secret. It takes over the trace's longest rotations, and the first
  // `head_stages` of `raising`: none or one.
  TransformShape head;
  size_t head_stages = 0;
  std::vector<i64> trace;  // with the head, these cancel all but the period's subring

  // Beyond one for each stage of `raising`, where those are too few for their diagonals.
  size_t spare_primes = 0;

  // What the modulus is raised to, for a result at `level`.
  Basis raised(const Parameters& parameters, size_t level) const {
    return {parameters.at_level(level).low,
            parameters.recipe().eval_mod_primes() + raising.size() + spare_primes};
  }
  void plan_keys(KeyPlan& plan, const Parameters& parameters, size_t level) const;
  // Of the diagonals of each stage of `raising`.
  std::vector<double> raising_scales(const Parameters& parameters) const;
  RoundingNoise noise(const Parameters& parameters, double bound) const;
};

class Bootstrapper {
 public:
  Bootstrapper(const Context& context, size_t period);

  size_t period() const { return period_; }

  // Refreshes one or two ciphertexts of real slots in [-bound, bound] to `level`.
  std::vector<Ciphertext> refresh(const Evaluator& evaluator,
                                  std::span<const Ciphertext* const> inputs, double bound,
                                  size_t level) const;
  // The first half alone: from slots to coefficients on q0, at `scale`.
  Ciphertext lower(const Evaluator& evaluator, std::span<const Ciphertext* const> inputs,
                   double scale) const;
  // The second half alone: from coefficients on q0 to one ciphertext for each of 1 or 2 `bounds`.
  std::vector<Ciphertext> expand(const Evaluator& evaluator, const Ciphertext& coefficients,
                                 std::span<const double> bounds, size_t level) const;

 private:
  Ciphertext to_coefficients(const Evaluator& evaluator, Ciphertext x, double scale) const;
  Ciphertext to_slots(const Evaluator& evaluator, const Ciphertext& raised) const;

  const Context* context_;
  size_t period_;
  BootstrapPlan plan_;
  std::vector<std::vector<Slots>> lowering_;  // encoded per call, since the bound sets their scale
  mutable std::mutex encoding_;
  mutable std::map<double, LinearTransform> last_lowering_;  // by the bits of its scale
  std::vector<LinearTransform> raising_;                     // the head first
};

}  // namespace fheformer
