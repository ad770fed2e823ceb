#include <immintrin.h>

#include "simd/aes_kernel.hpp"

namespace fheformer {
namespace {

struct TwoBlocks {
  using Vec = __m256i;
  static Vec round_key(const std::uint32_t* words) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(words)));
  }
  static Vec middle(Vec block, Vec key) { return _mm256_aesenc_epi128(block, key); }
  static Vec last(Vec block, Vec key) { return _mm256_aesenclast_epi128(block, key); }
};

}  // namespace

bool counter_mode_vaes(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                       WordRange range, Upcoming upcoming) {
  return simd::counter_mode<TwoBlocks>(out, n, key, counter, stream, range, upcoming);
}

}  // namespace fheformer
