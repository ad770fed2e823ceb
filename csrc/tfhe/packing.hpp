// From LWE samples to clean RLWE ones, through the ring's trace (Chen, Dai, Kim and Song, ACNS
// 2021). Halving before each step keeps the noise from growing (ePrint 2025/1088).
#pragma once

#include "tfhe/secret.hpp"

namespace fheformer::tfhe {

class TraceKey {
 public:
  static size_t size(const Parameters& parameters);
  static void write(Bytes& out, const Secret& secret);
  TraceKey(const Context& context, ConstBytes& in);

  // Clears all but `kept` evenly spaced coefficients, from the first on. `kept` is a power of two.
  Rlwe project(Rlwe x, size_t kept) const;

  // The accumulator of a table whose first entries are these samples. It is base-aware, as in
  // Guimaraes, Borin and Aranha (TCHES 2021): the work follows the entries and not the degree.
  Rlwe pack(std::span<const Lwe> entries, size_t size) const;

 private:
  const Context* context_;
  Rows rows_;
};

// A table of a power-of-two size over the first half of the torus, with entry 0 centred on zero.
// The second half holds the same entries negated.
Rlwe accumulator(const Context& context, std::span<const u64> table);

}  // namespace fheformer::tfhe
