#include "ring/uniform.hpp"

namespace fheformer {
namespace {

const CounterMode counter_mode = available_counter_modes().front();

}  // namespace

void UniformPoly::fill(u64* out, size_t start, size_t n, size_t prime, const Modulus& q,
                       Upcoming upcoming) const {
  const u64 stream = index_ << 16 | prime;
  if (!counter_mode(out, n, key_, start / 2, stream, q, upcoming)) return;
  // Rejection sampling in place: attempt k redraws the same position from a stream of its own.
  for (size_t x = 0; x < n; ++x) {
    for (u64 attempt = 1; out[x] >= q.value; ++attempt) {
      u64 block[2] = {(start + x) / 2, attempt << 32 | stream};
      aes_block(key_, block, block);
      out[x] = block[x % 2] & ((u64{1} << q.bits) - 1);
    }
  }
}

}  // namespace fheformer
