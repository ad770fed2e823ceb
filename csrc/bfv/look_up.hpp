// LEAF's batched functional bootstrap (Zhang, Wang, Lu, Wang and Lam, 2025): any table of the
// residues modulo 65537, on as many LWE samples as the ring has slots.
#pragma once

#include "bfv/transforms.hpp"

namespace fheformer::bfv {

// About the most that a LookUp holds: its baby steps, the powers, and the ring's tables.
inline constexpr size_t kWorkingLimbs = 5600;

class LookUp {
 public:
  // Both must outlive this.
  LookUp(const Context& context, const Keys& keys);
  LookUp(const LookUp&) = delete;
  LookUp& operator=(const LookUp&) = delete;

  const Evaluator& evaluator() const { return evaluator_; }

  // One result for each table, under the ring's secret. Its coefficient i holds the entry for
  // sample i's phase, noise included, as that many 65537ths of a turn.
  std::vector<Coefficients> apply(const Samples& samples,
                                  std::span<const std::vector<u64>> tables) const;

 private:
  Evaluator evaluator_;
  Packer packer_;
};

}  // namespace fheformer::bfv
