// TFHE (Chillotti, Gama, Georgieva and Izabachene, 2020) on a torus of 64 bits.
//
// Dimensions, secrets and noise are those of TFHE-rs 1.8's 128-bit set
// PARAM_MESSAGE_2_CARRY_2_KS32_PBS_TUNIFORM_2M128. The other gadgets are ours, and do not bear on
// security. Variances are in turns squared; docs/architecture.md derives the failure probability.
#pragma once

#include "simd/torus_kernels.hpp"

namespace fheformer::tfhe {

inline constexpr int kRingNoiseBits = 17;   // of 64
inline constexpr int kSmallNoiseBits = 13;  // of 32
inline constexpr int kSwitchBits = 4;       // of each of kSwitchDigits
inline constexpr size_t kStoredBytes = 6;   // of a seeded body; the rest is far under its noise

// The top `levels` signed digits of a word.
struct Gadget {
  int bits;
  size_t levels;
  // The rows hold 1 - X times their messages, and the digits are those of a polynomial over 1 - X.
  // That removes the lowest frequencies of the rows' noise, which a binary secret amplifies N times
  // in each product with it.
  bool differenced = false;

  u64 factor(size_t level) const { return u64{1} << (64 - bits * static_cast<int>(level + 1)); }
  Digit digit(size_t level, double scale = 1) const;
};

inline constexpr Gadget kFast{23, 1};          // bootstraps with 14 bits of precision
inline constexpr Gadget kPrecise{15, 2};       // and with 21
inline constexpr Gadget kFine{12, 3};          // switches in the ring, and a client's selectors
inline constexpr Gadget kCircuit{4, 4, true};  // selectors from a circuit bootstrap
inline constexpr size_t kMostLevels = 4;

class Parameters {
 public:
  // Toy dimensions for tests fail no more often than the real ones, and protect nothing.
  explicit Parameters(bool insecure) : insecure_(insecure) {}

  size_t degree() const { return insecure_ ? 512 : 2048; }
  size_t small_dimension() const { return insecure_ ? 32 : 918; }

  // What a product with one fresh selector adds, on average over its bit.
  double product_variance(Gadget gadget) const;
  double bootstrap_variance(Gadget gadget) const;
  // What the switch to the small secret and the rounding to 2N add before a blind rotation.
  double input_variance() const;

 private:
  bool insecure_;
};

}  // namespace fheformer::tfhe
