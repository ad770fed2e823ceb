// The kernel set for AVX-512 IFMA (Ice Lake, Zen 4 and later).
#include <immintrin.h>

#include "simd/fft_kernel.hpp"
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

struct Avx512Reals {
  using Vec = __m512d;
  using Bits = U64x8;
  static constexpr size_t kWidth = 8;

  static Vec fused(Vec a, Vec b, Vec sum) { return _mm512_fmadd_pd(a, b, sum); }
  static Vec less_product(Vec sum, Vec a, Vec b) { return _mm512_fnmadd_pd(a, b, sum); }
  static Vec nearest(Vec x) {
    return _mm512_maskz_roundscale_pd(0xff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }
  static void transpose(Vec* x) {
    Bits square[kWidth];
    for (size_t row = 0; row < kWidth; ++row) square[row] = Bits(x[row]);
    simd::IfmaWord<HardwareIfma>::transpose(square);
    for (size_t row = 0; row < kWidth; ++row) x[row] = Vec(square[row]);
  }
};

constexpr KernelSet kIfma =
    simd::with_torus<Avx512Reals>(simd::make_ifma_kernel_set<HardwareIfma>("avx512-ifma"));

}  // namespace

const KernelSet& avx512_ifma_kernels() { return kIfma; }

}  // namespace fheformer
