// The kernel set for any 64-bit CPU: one lane of ordinary integer arithmetic.
#include <cmath>

#include "simd/fft_kernel.hpp"
#include "simd/integer_lanes.hpp"
#include "simd/vector_kernel.hpp"

namespace fheformer {
namespace {

struct ScalarWord {
  using Vec = u64;
  using Sum = u128;
  static constexpr size_t kWidth = 1;
  static constexpr int kBits = 64, kPassStages = 2;

  static u64 add_high(u64 sum, u64 a, u64 b) { return sum + static_cast<u64>((u128{a} * b) >> 64); }
  static u64 low_difference(u64 sum, u64 a, u64 b, u64 c, u64 d) { return sum + a * b - c * d; }
  static Vec shuffle(Vec x, const u64* /*order*/) { return x; }
  static void transpose(u64* /*square*/) {}
  static double to_real(u64 x) { return static_cast<double>(static_cast<i64>(x)); }
  static u64 from_real(double x) { return static_cast<u64>(static_cast<i64>(x)); }

  static size_t capacity(int /*product_bits*/) { return size_t{1} << (127 - 2 * kMaxPrimeBits); }
  static void multiply_add(Sum& sum, u64 a, u64 b) { sum += u128{a} * b; }
  static Sum join(u64 x) { return x; }
  static u64 upper(Sum sum) { return static_cast<u64>(sum >> 64); }
  static u64 lower(Sum sum) { return static_cast<u64>(sum); }
};

struct ScalarReal {
  using Vec = double;
  using Bits = u64;
  static constexpr size_t kWidth = 1;

  static Vec fused(Vec a, Vec b, Vec sum) { return std::fma(a, b, sum); }
  static Vec less_product(Vec sum, Vec a, Vec b) { return std::fma(-a, b, sum); }
  static Vec nearest(Vec x) { return std::rint(x); }
  static void transpose(Vec* /*square*/) {}
};

constexpr KernelSet kPortable =
    simd::with_torus<ScalarReal>(simd::make_kernel_set<simd::IntegerLanes<ScalarWord>>("portable"));

}  // namespace

const KernelSet& portable_kernels() { return kPortable; }

}  // namespace fheformer
