#include "ring/random.hpp"

#include <sys/random.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace fheformer {
namespace {

void quarter_round(ChaChaWords& x, size_t a, size_t b, size_t c, size_t d) {
  x[a] += x[b];
  x[d] = std::rotl(x[d] ^ x[a], 16);
  x[c] += x[d];
  x[b] = std::rotl(x[b] ^ x[c], 12);
  x[a] += x[b];
  x[d] = std::rotl(x[d] ^ x[a], 8);
  x[c] += x[d];
  x[b] = std::rotl(x[b] ^ x[c], 7);
}

// Without tables or branches, which a library's version may use where the CPU has no instruction.
i64 count_ones(u64 x) {
  x -= (x >> 1) & 0x5555555555555555;
  x = (x & 0x3333333333333333) + ((x >> 2) & 0x3333333333333333);
  return static_cast<i64>((((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101) >> 56);
}

}  // namespace

ChaChaWords chacha20_block(const ChaChaWords& state) {
  ChaChaWords x = state;
  for (int round = 0; round < 10; ++round) {
    for (size_t i = 0; i < 4; ++i) quarter_round(x, i, 4 + i, 8 + i, 12 + i);
    for (size_t i = 0; i < 4; ++i) {
      quarter_round(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
    }
  }
  for (size_t i = 0; i < x.size(); ++i) x[i] += state[i];
  return x;
}

SecretRandom::SecretRandom() {
  std::memcpy(state_.data(), "expand 32-byte k", 16);
  if (getentropy(&state_[4], 32) != 0) {
    throw std::system_error(errno, std::generic_category(), "the system gave no randomness");
  }
}

SecretRandom::~SecretRandom() {
  wipe(state_.data(), sizeof state_);
  wipe(block_.data(), sizeof block_);
}

u64 SecretRandom::word() {
  if (used_ == block_.size()) {
    block_ = chacha20_block(state_);
    if (++state_[12] == 0) ++state_[13];
    used_ = 0;
  }
  used_ += 2;
  return block_[used_ - 2] | u64{block_[used_ - 1]} << 32;
}

Seed SecretRandom::seed() { return std::bit_cast<Seed>(std::array{word(), word()}); }

std::vector<i64> SecretRandom::binary(size_t size) {
  std::vector<i64> values(size);
  for (i64& value : values) value = static_cast<i64>(word() & 1);
  return values;
}

std::vector<i64> SecretRandom::ternary(size_t size) {
  std::vector<i64> values(size);
  for (i64& value : values) value = static_cast<i64>(below(3)) - 1;
  return values;
}

std::vector<i64> SecretRandom::sparse_ternary(size_t size, size_t weight) {
  std::vector<i64> values(size);
  for (size_t placed = 0; placed < weight;) {
    i64& value = values[below(size)];
    if (value != 0) continue;
    value = 2 * static_cast<i64>(below(2)) - 1;
    ++placed;
  }
  return values;
}

std::vector<i64> SecretRandom::noise(size_t size) {
  constexpr u64 kCoins = (u64{1} << kNoiseBound) - 1;
  std::vector<i64> values(size);
  for (i64& value : values) {
    const u64 coins = word();
    value = count_ones(coins & kCoins) - count_ones((coins >> 32) & kCoins);
  }
  return values;
}

i64 SecretRandom::wide_noise(int bits) {
  const u64 halves = word() >> (62 - bits);
  return static_cast<i64>((halves + 1) / 2) - (i64{1} << bits);
}

void wipe(void* data, size_t bytes) {
  if (bytes == 0) return;
  std::memset(data, 0, bytes);
  __asm__ __volatile__("" : : "r"(data) : "memory");
}

}  // namespace fheformer
