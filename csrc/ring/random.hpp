// Secret randomness: ChaCha20 (RFC 8439) keyed by the operating system, and the distributions of
// secrets and noise. There is deliberately no way to seed it.
#pragma once

#include <array>
#include <vector>

#include "simd/aes.hpp"

namespace fheformer {

using ChaChaWords = std::array<std::uint32_t, 16>;

// One block of key stream from a state of constants, key, counter and nonce.
ChaChaWords chacha20_block(const ChaChaWords& state);

class SecretRandom {
 public:
  SecretRandom();
  ~SecretRandom();
  SecretRandom(const SecretRandom&) = delete;
  SecretRandom& operator=(const SecretRandom&) = delete;

  u64 word();
  Seed seed();

  // Uniform on {0, 1}, and on {-1, 0, 1}.
  std::vector<i64> binary(size_t size);
  std::vector<i64> ternary(size_t size);
  // Exactly `weight` entries of +-1.
  std::vector<i64> sparse_ternary(size_t size, size_t weight);
  // The centred binomial of 21 coin pairs: a standard deviation of 3.24.
  std::vector<i64> noise(size_t size);
  static constexpr u64 kNoiseBound = 21;
  // Uniform on [-2^bits, 2^bits], with the two ends half as likely as the rest.
  i64 wide_noise(int bits);

 private:
  // Uniform below `bound`, to within bound / 2^64.
  u64 below(u64 bound) { return static_cast<u64>((u128{word()} * bound) >> 64); }

  ChaChaWords state_{}, block_{};
  size_t used_ = block_.size();
};

// Clears memory in a way that the optimiser keeps.
void wipe(void* data, size_t bytes);

}  // namespace fheformer
