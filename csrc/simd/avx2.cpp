// The kernel set for AVX2 with FMA: four doubles to a vector.
#include <immintrin.h>

#include "simd/fft_kernel.hpp"
#include "simd/fma_lanes.hpp"

namespace fheformer {
namespace {

struct Avx2Word {
  using Vec = __m256d;
  using Bits = __m256i;
  static constexpr size_t kWidth = 4;

  static Vec fused(Vec a, Vec b, Vec sum) { return _mm256_fmadd_pd(a, b, sum); }
  static Vec less_product(Vec sum, Vec a, Vec b) { return _mm256_fnmadd_pd(a, b, sum); }
  static Vec nearest(Vec x) {
    return _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }

  static Vec shuffle(Vec x, const u64* order) {
    const Bits lanes = _mm256_loadu_si256(reinterpret_cast<const Bits*>(order));
    return Vec(_mm256_permutevar8x32_epi32(Bits(x), lanes << 1 | lanes << 33 | i64{1} << 32));
  }
  static void transpose(Vec* x) {
    const Vec a = _mm256_unpacklo_pd(x[0], x[1]), b = _mm256_unpackhi_pd(x[0], x[1]);
    const Vec c = _mm256_unpacklo_pd(x[2], x[3]), d = _mm256_unpackhi_pd(x[2], x[3]);
    x[0] = _mm256_permute2f128_pd(a, c, 0x20);
    x[1] = _mm256_permute2f128_pd(b, d, 0x20);
    x[2] = _mm256_permute2f128_pd(a, c, 0x31);
    x[3] = _mm256_permute2f128_pd(b, d, 0x31);
  }
};

constexpr KernelSet kAvx2 = simd::with_torus<Avx2Word>(simd::make_fma_kernel_set<Avx2Word>("avx2"));

}  // namespace

const KernelSet& avx2_kernels() { return kAvx2; }

}  // namespace fheformer
