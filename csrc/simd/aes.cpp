#include "simd/aes.hpp"

#include <bit>
#include <cstring>

#ifdef FHEFORMER_X86
#include <cpuid.h>
#elif defined(FHEFORMER_ARM) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fheformer {
namespace {

static_assert(std::endian::native == std::endian::little);

using u8 = std::uint8_t;
using u32 = std::uint32_t;

constexpr u8 doubled(u8 x) { return static_cast<u8>((x << 1) ^ ((x & 0x80) != 0 ? 0x1b : 0)); }

struct Tables {
  constexpr Tables() {
    u8 powers[255]{};  // of the field's generator, 3
    powers[0] = 1;
    for (size_t i = 1; i < 255; ++i) powers[i] = powers[i - 1] ^ doubled(powers[i - 1]);
    substitute[0] = 0x63;
    for (size_t i = 0; i < 255; ++i) {
      const u8 inverse = powers[(255 - i) % 255];
      u8 mixed = 0x63;
      for (int turn = 0; turn < 5; ++turn) mixed ^= std::rotl(inverse, turn);
      substitute[powers[i]] = mixed;
    }
    for (size_t x = 0; x < 256; ++x) {
      const u32 once = substitute[x], twice = doubled(substitute[x]);
      column[x] = twice | once << 8 | once << 16 | (twice ^ once) << 24;
    }
  }
  u8 substitute[256]{};
  u32 column[256]{};  // a substituted byte of row 0, through MixColumns
};
constexpr Tables kTables;

u8 byte_of(u32 word, size_t row) { return static_cast<u8>(word >> (8 * row)); }

}  // namespace

AesKey::AesKey(const Seed& seed) {
  std::memcpy(words, seed.data(), seed.size());
  u8 round_constant = 1;
  for (size_t i = 4; i < 44; ++i) {
    u32 last = words[i - 1];
    if (i % 4 == 0) {
      u32 mixed = round_constant;
      for (size_t row = 0; row < 4; ++row) {
        mixed ^= u32{kTables.substitute[byte_of(last, (row + 1) % 4)]} << (8 * row);
      }
      last = mixed;
      round_constant = doubled(round_constant);
    }
    words[i] = words[i - 4] ^ last;
  }
}

std::span<const std::uint32_t, 256> aes_columns() { return kTables.column; }

void aes_block(const AesKey& key, const u64* in, u64* out) {
  u32 state[4];
  std::memcpy(state, in, sizeof state);
  for (size_t c = 0; c < 4; ++c) state[c] ^= key.words[c];
#pragma GCC unroll 10
  for (size_t round = 1; round <= 10; ++round) {
    u32 next[4];
    for (size_t c = 0; c < 4; ++c) {
      next[c] = key.words[4 * round + c];
      for (size_t row = 0; row < 4; ++row) {
        const u8 byte = byte_of(state[(c + row) % 4], row);
        const u32 term = round == 10 ? kTables.substitute[byte] : kTables.column[byte];
        next[c] ^= std::rotl(term, static_cast<int>(8 * row));
      }
    }
    std::memcpy(state, next, sizeof state);
  }
  std::memcpy(out, state, sizeof state);
}

bool counter_mode_portable(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                           WordRange range, Upcoming /*upcoming*/) {
  bool excess = false;
  for (size_t x = 0; x < n; x += 2) {
    const u64 block[2] = {counter + x / 2, stream};
    aes_block(key, block, out + x);
    for (size_t half = x; half < x + 2; ++half) {
      out[half] &= range.mask;
      excess |= out[half] > range.largest;
    }
  }
  return excess;
}

std::vector<CounterMode> available_counter_modes() {
  std::vector<CounterMode> modes;
#ifdef FHEFORMER_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("aes")) {
    unsigned a = 0, b = 0, c = 0, d = 0;  // older Clang cannot ask for "vaes" by name
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_VAES) != 0) {
      if (__builtin_cpu_supports("avx512f")) modes.push_back(counter_mode_vaes512);
      modes.push_back(counter_mode_vaes);
    }
    modes.push_back(counter_mode_aesni);
  }
#elif defined(FHEFORMER_ARM) && defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_AES) != 0) modes.push_back(counter_mode_arm);
#elif defined(FHEFORMER_ARM) && defined(__APPLE__)
  modes.push_back(counter_mode_arm);
#endif
  modes.push_back(counter_mode_portable);
  return modes;
}

}  // namespace fheformer
