// The kernel set for AVX-512 IFMA (Ice Lake, Zen 4 and later).
#include <immintrin.h>

#include "simd/ifma_lanes.hpp"

namespace fheformer {
namespace {

using simd::U64x8;

struct HardwareIfma {
  static U64x8 low(U64x8 sum, U64x8 a, U64x8 b) {
    return U64x8(_mm512_madd52lo_epu64(__m512i(sum), __m512i(a), __m512i(b)));
  }
  static U64x8 high(U64x8 sum, U64x8 a, U64x8 b) {
    return U64x8(_mm512_madd52hi_epu64(__m512i(sum), __m512i(a), __m512i(b)));
  }
  static U64x8 shuffle(U64x8 x, U64x8 order) {
    return U64x8(_mm512_maskz_permutexvar_epi64(0xff, __m512i(order), __m512i(x)));
  }
};

constexpr KernelSet kIfma = simd::make_ifma_kernel_set<HardwareIfma>("avx512-ifma");

}  // namespace

const KernelSet& avx512_ifma_kernels() { return kIfma; }

}  // namespace fheformer
