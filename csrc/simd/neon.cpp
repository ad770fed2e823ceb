// The kernel set for 64-bit Arm (Apple, Graviton): two doubles to a vector.
#include <arm_neon.h>

#include "simd/fft_kernel.hpp"
#include "simd/fma_lanes.hpp"

namespace fheformer {
namespace {

struct NeonWord {
  using Vec = float64x2_t;
  using Bits = uint64x2_t;
  static constexpr size_t kWidth = 2;

  static Vec fused(Vec a, Vec b, Vec sum) { return vfmaq_f64(sum, a, b); }
  static Vec less_product(Vec sum, Vec a, Vec b) { return vfmsq_f64(sum, a, b); }
  static Vec nearest(Vec x) { return vrndnq_f64(x); }

  static Vec shuffle(Vec x, const u64* order) {
    return vbslq_f64(vtstq_u64(vdupq_n_u64(*order), vdupq_n_u64(1)), vextq_f64(x, x, 1), x);
  }
  static void transpose(Vec* x) {
    const Vec first = vzip1q_f64(x[0], x[1]);
    x[1] = vzip2q_f64(x[0], x[1]);
    x[0] = first;
  }
};

constexpr KernelSet kNeon = simd::with_torus<NeonWord>(simd::make_fma_kernel_set<NeonWord>("neon"));

}  // namespace

const KernelSet& neon_kernels() { return kNeon; }

}  // namespace fheformer
