#include "ring/uniform.hpp"

namespace fheformer {
namespace {

const CounterMode counter_mode = available_counter_modes().front();

bool has_excess(const u64* words, size_t n, const Modulus& q) {
  u64 signs = 0;
  for (size_t x = 0; x < n; ++x) signs |= q.value - 1 - words[x];
  return signs >> 63 != 0;
}

}  // namespace

void UniformPoly::fill(u64* out, size_t start, size_t n, size_t prime, const Modulus& q,
                       Upcoming upcoming) const {
  const u64 stream = UniformPoly::stream(index_, prime);
  if (!counter_mode(out, n, key_, start / 2, stream, q, upcoming)) return;
  // Rejection sampling in place: attempt k redraws the same position from a stream of its own.
  constexpr size_t kRun = 32;
  for (size_t run = 0; run < n; run += kRun) {
    for (u64 attempt = 1; has_excess(out + run, kRun, q); ++attempt) {
      u64 redrawn[kRun];
      counter_mode(redrawn, kRun, key_, (start + run) / 2, attempt << 32 | stream, q, {});
      for (size_t x = 0; x < kRun; ++x) {
        if (out[run + x] >= q.value) out[run + x] = redrawn[x];
      }
    }
  }
}

}  // namespace fheformer
