#include <immintrin.h>

#include "simd/aes_kernel.hpp"

namespace fheformer {
namespace {

struct OneBlock {
  using Vec = __m128i;
  static Vec round_key(const std::uint32_t* words) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(words));
  }
  static Vec middle(Vec block, Vec key) { return _mm_aesenc_si128(block, key); }
  static Vec last(Vec block, Vec key) { return _mm_aesenclast_si128(block, key); }
};

}  // namespace

bool counter_mode_aesni(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                        WordRange range, Upcoming upcoming) {
  return simd::counter_mode<OneBlock>(out, n, key, counter, stream, range, upcoming);
}

}  // namespace fheformer
