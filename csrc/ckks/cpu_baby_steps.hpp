// The inner sums of a linear transform on the CPU, where baby rotations exist a chunk at a time.
#pragma once

#include "ckks/device.hpp"

namespace fheformer {

class CpuDiagonals : public Diagonals {
 public:
  CpuDiagonals(const Ring& ring, std::vector<Plaintext> plaintexts, bool keep_residues);

  // How many runs each has: twice the period.
  size_t size() const { return plaintexts_.empty() ? 2 : plaintexts_[0].coefficients.size(); }
  size_t stride() const { return size() + 8; }
  // Diagonal i's runs start at i * stride(). Unless they are kept, this thread's next call
  // overwrites them.
  const u64* residues(size_t prime) const;

 private:
  struct Kept {
    std::once_flag made;
    AlignedWords words;
  };

  const Ring* ring_;
  std::vector<Plaintext> plaintexts_;
  mutable std::vector<Kept> kept_;  // by prime; empty unless residues are kept
};

std::vector<Pair> sum_baby_steps(const Ring& ring, const BabySteps& steps,
                                 const CpuDiagonals& diagonals);

}  // namespace fheformer
