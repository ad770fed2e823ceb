// Plaintexts on a device: their coefficients, and each prime's residues when those are needed.
#pragma once

#include "ckks/device.hpp"
#include "gpu/ring.hpp"

namespace fheformer::gpu {

class Plaintexts : public Diagonals {
 public:
  using Runs = std::shared_ptr<const Block>;

  // They have one period.
  Plaintexts(const DeviceRing& ring, std::span<const Plaintext* const> plaintexts,
             bool keep_residues);
  // Room for so many, whose coefficients are yet to be written. None of them has a shift.
  Plaintexts(const DeviceRing& ring, size_t count, size_t period);

  Address coefficients() const { return coefficients_.at(); }
  size_t log_size() const { return log_size_; }
  size_t run_shift() const { return ring_->log_degree() - log_size_; }
  size_t words() const { return count_ << log_size_; }
  // For each prime, every plaintext's runs, end to end.
  std::vector<Runs> runs(const Primes& primes) const;

 private:
  const DeviceRing* ring_;
  size_t count_, log_size_;
  Block coefficients_;  // and then each one's shift
  mutable std::mutex keeping_;
  mutable std::vector<Runs> kept_;  // by prime; empty unless residues are kept
};

// Gathers and encodes diagonals from matrices that stay on the device.
class WeightEncoder {
 public:
  WeightEncoder(const DeviceRing& ring, const Encoder& encoder)
      : ring_(&ring), encoder_(&encoder) {}

  // Null for weights so large that a coefficient might need a shift, or not be finite.
  std::unique_ptr<Plaintexts> encode(const WeightDiagonals& diagonals, double scale) const;

 private:
  struct Matrix;
  const Matrix& resident(const WeightDiagonals& diagonals) const;

  const DeviceRing* ring_;
  const Encoder* encoder_;
  mutable std::mutex sharing_;
  // A decoder's routes read the same matrices. An entry lives only while its memory does.
  mutable std::map<std::pair<const float*, size_t>, std::weak_ptr<Matrix>> matrices_;
};

}  // namespace fheformer::gpu
