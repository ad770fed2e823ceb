#include <immintrin.h>

#include "simd/aes_kernel.hpp"

namespace fheformer {
namespace {

struct FourBlocks {
  using Vec = __m512i;
  static Vec round_key(const std::uint32_t* words) {
    return _mm512_maskz_broadcast_i32x4(0xffff,
                                        _mm_loadu_si128(reinterpret_cast<const __m128i*>(words)));
  }
  static Vec middle(Vec block, Vec key) { return _mm512_aesenc_epi128(block, key); }
  static Vec last(Vec block, Vec key) { return _mm512_aesenclast_epi128(block, key); }
};

}  // namespace

bool counter_mode_vaes512(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                          WordRange range, Upcoming upcoming) {
  // Eight of these registers hold 64 words.
  if (n % 64 != 0) return counter_mode_vaes(out, n, key, counter, stream, range, upcoming);
  return simd::counter_mode<FourBlocks>(out, n, key, counter, stream, range, upcoming);
}

}  // namespace fheformer
