// Counter mode over hardware AES rounds, written once for one, two or four blocks a register.
#pragma once

#include "simd/aes.hpp"

namespace fheformer::simd {

template <class Rounds>
bool counter_mode(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream, WordRange range,
                  Upcoming upcoming) {
  using Vec = typename Rounds::Vec;
  constexpr size_t kWords = sizeof(Vec) / sizeof(u64);
  constexpr size_t kInFlight = 8;  // covers the latency of a round
  const auto mask = static_cast<long long>(range.mask);
  const auto largest = static_cast<long long>(range.largest);

  Vec next{}, step{}, signs{};
  for (size_t word = 0; word < kWords; word += 2) {
    next[word] = static_cast<long long>(counter++);
    next[word + 1] = static_cast<long long>(stream);
    step[word] = kWords / 2;
  }
  for (size_t x = 0; x < n; x += kInFlight * kWords) {
    for (size_t word = 0; upcoming.first != nullptr && word < kInFlight * kWords; word += 8) {
      __builtin_prefetch(upcoming.first + x + word, 0, 2);
      __builtin_prefetch(upcoming.second + x + word, 0, 2);
    }
    Vec blocks[kInFlight];
    for (Vec& block : blocks) {
      block = next ^ Rounds::round_key(key.words);
      next += step;
    }
#pragma GCC unroll 9
    for (size_t round = 1; round < 10; ++round) {
      const Vec round_key = Rounds::round_key(key.words + 4 * round);
      for (Vec& block : blocks) block = Rounds::middle(block, round_key);
    }
    for (size_t k = 0; k < kInFlight; ++k) {
      const Vec words = Rounds::last(blocks[k], Rounds::round_key(key.words + 40)) & mask;
      signs |= largest - words;
      __builtin_memcpy(out + x + k * kWords, &words, sizeof words);
    }
  }
  bool excess = false;
  for (size_t word = 0; word < kWords; ++word) excess |= signs[word] < 0;
  return excess;
}

}  // namespace fheformer::simd
