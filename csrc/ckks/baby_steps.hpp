// The inner sums of a linear transform: for each output and giant step, the sum over baby steps
// of a plaintext times a rotated input.
#pragma once

#include "ckks/linear_transform.hpp"

namespace fheformer {

class BabySteps {
 public:
  using Row = std::pair<size_t, i64>;  // output, giant

  BabySteps(const Evaluator& evaluator, const TransformShape& shape,
            std::span<const Ciphertext* const> inputs, Basis basis, const Route& route);

  // Term i's runs on a prime start at residues(prime) + i * stride(shape).
  static size_t stride(const TransformShape& shape) { return 2 * shape.period + 8; }

  // Each sum is P times too large and lives modulo QP.
  std::map<Row, Pair> sum(const std::function<const u64*(size_t)>& residues) const;

 private:
  struct Operand {
    size_t input;
    const SwitchingKey* key;  // null for the input as it is
  };
  class LimbWorker;

  const Ring* ring_;
  const TransformShape* shape_;
  std::span<const Ciphertext* const> inputs_;
  Primes primes_, specials_, unused_;
  std::vector<std::optional<Decomposition>> decompositions_;
  std::vector<Operand> operands_;
  std::map<Row, std::vector<size_t>> rows_;  // the terms of each
  std::vector<size_t> operand_of_term_;
};

}  // namespace fheformer
