// The IFMA kernel set with its two instructions in software, as Intel's manual defines them, so
// that its code is tested on every machine.
#include "simd/ifma_word.hpp"
#include "simd/integer_lanes.hpp"
#include "simd/vector_kernel.hpp"
#include "tests/check.hpp"

namespace fheformer::test {
namespace {

using simd::U64x8;

struct SoftwareIfma {
  static U64x8 add_half(U64x8 sum, const U64x8& a, const U64x8& b, int shift) {
    constexpr u64 kMask = (u64{1} << 52) - 1;
    for (int lane = 0; lane < 8; ++lane) {
      sum[lane] += static_cast<u64>((u128{a[lane] & kMask} * (b[lane] & kMask)) >> shift) & kMask;
    }
    return sum;
  }
  static U64x8 low(U64x8 sum, U64x8 a, U64x8 b) { return add_half(sum, a, b, 0); }
  static U64x8 high(U64x8 sum, U64x8 a, U64x8 b) { return add_half(sum, a, b, 52); }
};

constexpr KernelSet kSoftwareIfma =
    simd::make_kernel_set<simd::IntegerLanes<simd::IfmaWord<SoftwareIfma>>>("software-ifma");

}  // namespace

std::vector<const KernelSet*> kernels_under_test() {
  std::vector<const KernelSet*> sets = available_kernels();
  sets.push_back(&kSoftwareIfma);
  return sets;
}

}  // namespace fheformer::test
