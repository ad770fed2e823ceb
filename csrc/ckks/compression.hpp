// Small requests and responses, both on the lowest prime alone.
//
// A packet holds inputs as a bootstrap has them half way, in coefficients, so the server only has
// to finish it. Inputs that repeat leave most coefficients free, and more inputs fill those, as in
// NEXUS (Zhang et al., NDSS 2025). A shift and the bootstrap's own trace then pick each pair out.
//
// An output that repeats lies in a subring. Under a secret from a small subring too, the client
// needs only the coefficients of those two.
#pragma once

#include "ckks/evaluator.hpp"
#include "ckks/serialization.hpp"

namespace fheformer {

inline constexpr Basis kLowest{1, 0};

inline size_t inputs_per_packet(const Parameters& parameters, size_t period) {
  return parameters.degree() / period;
}

// `values` has one period for each of `bounds`. A value past its `sine_gain` is clipped.
Plaintext encode_packet(const Parameters& parameters, std::span<const double> values,
                        std::span<const double> bounds);
// The packet with inputs 2 * pair and 2 * pair + 1 where `Bootstrapper::expand` reads them.
Ciphertext select_pair(const Context& context, const Ciphertext& packet, size_t pair);

// Slots that repeat with `period`. Past `bound` in size, they may wrap around.
struct OutputShape {
  size_t period;
  double bound;

  void validate(const Parameters& parameters) const;
  double scale(const Parameters& parameters) const;
  size_t bytes(const Parameters& parameters) const;
};

// From level 0 to the lowest prime and the response secret, times one period of weights.
Ciphertext shrink(const Evaluator& evaluator, const Ciphertext& x, const OutputShape& shape,
                  const Slots& weights = {1});
void write_shrunk(const Context& context, const Ciphertext& x, const OutputShape& shape, Bytes out);
// The coefficients that were left out are zero.
Ciphertext read_shrunk(const Context& context, const OutputShape& shape, ConstBytes in);

}  // namespace fheformer
