// AES-128 in counter mode (FIPS 197), which expands public seeds. Never give it a secret: the
// portable version indexes tables by its data.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "simd/modulus.hpp"

namespace fheformer {

using Seed = std::array<std::uint8_t, 16>;

struct AesKey {
  explicit AesKey(const Seed& seed);
  std::uint32_t words[44]{};  // eleven round keys; little-endian columns
};

// For each byte: its substitute in row 0, through MixColumns. Byte 1 of that is the substitute.
std::span<const std::uint32_t, 256> aes_columns();

// Encrypts the block whose halves are the little-endian words in[0] and in[1].
void aes_block(const AesKey& key, const u64* in, u64* out);

// Two runs of n words that the caller reads next, or nulls. AES leaves the memory idle, so it
// fetches them as it goes.
struct Upcoming {
  const u64 *first = nullptr, *second = nullptr;
};

// The residues of a prime, or every word.
struct WordRange {
  WordRange() = default;
  WordRange(const Modulus& q) : mask((u64{1} << q.bits) - 1), largest(q.value - 1) {}

  u64 mask = ~u64{0}, largest = ~u64{0};
};

// Fills n words (a multiple of 32) from the blocks (counter, stream), (counter + 1, stream), ...
// and cuts each to the range's bit length. For a prime, returns whether any is past its residues.
using CounterMode = bool (*)(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                             WordRange range, Upcoming upcoming);

bool counter_mode_portable(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                           WordRange range, Upcoming upcoming);
bool counter_mode_aesni(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                        WordRange range, Upcoming upcoming);
bool counter_mode_vaes(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                       WordRange range, Upcoming upcoming);
bool counter_mode_vaes512(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                          WordRange range, Upcoming upcoming);
bool counter_mode_arm(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                      WordRange range, Upcoming upcoming);

// The versions that this CPU can run, fastest first.
std::vector<CounterMode> available_counter_modes();

}  // namespace fheformer
