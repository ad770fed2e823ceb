#include <arm_neon.h>

#include "simd/aes_kernel.hpp"

namespace fheformer {
namespace {

// Arm's round adds its key first, where the kernel wants it last.
struct OneBlock {
  using Vec = int64x2_t;
  static Vec round_key(const std::uint32_t* words) { return Vec(vld1q_u32(words)); }
  static uint8x16_t substituted(Vec block) { return vaeseq_u8(uint8x16_t(block), uint8x16_t{}); }
  static Vec middle(Vec block, Vec key) { return Vec(vaesmcq_u8(substituted(block))) ^ key; }
  static Vec last(Vec block, Vec key) { return Vec(substituted(block)) ^ key; }
};

}  // namespace

bool counter_mode_arm(u64* out, size_t n, const AesKey& key, u64 counter, u64 stream,
                      WordRange range, Upcoming upcoming) {
  return simd::counter_mode<OneBlock>(out, n, key, counter, stream, range, upcoming);
}

}  // namespace fheformer
