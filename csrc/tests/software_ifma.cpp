// The IFMA kernel set with its three instructions in software, as Intel's manual defines them, so
// that its code is tested on every machine.
#include "simd/ifma_lanes.hpp"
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
  static U64x8 shuffle(U64x8 x, U64x8 order) {
    for (int lane = 0; lane < 8; ++lane) order[lane] = x[order[lane]];
    return order;
  }
};

KernelSet software_ifma() {
  KernelSet set = simd::make_ifma_kernel_set<SoftwareIfma>("software-ifma");
  set.torus = portable_kernels().torus;  // which use no IFMA
  return set;
}

}  // namespace

std::vector<const KernelSet*> kernels_under_test() {
  static const KernelSet software = software_ifma();
  std::vector<const KernelSet*> sets = available_kernels();
  sets.push_back(&software);
  return sets;
}

}  // namespace fheformer::test
