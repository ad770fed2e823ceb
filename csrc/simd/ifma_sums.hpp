// Many sums over the same vectors, with half the multiplications (Winograd, "A new algorithm for
// inner product", 1968):
//
//   a x + b y = (x + b) (y + a) - x y - a b
//
// The products x y are the same for every target, and a b for every position. A CPU has fewer IFMA
// units than adders, so the extra additions are nearly free.
#pragma once

#include "simd/vector_kernel.hpp"

namespace fheformer::simd {

template <class Lanes, bool kLazy>
class PairedSums {
 public:
  static void run(const SumTarget* targets, size_t count, ScaledTerms terms, size_t n) {
    int bits = 0;
    for (size_t t = 0; t < count; ++t) bits = targets[t].q->bits > bits ? targets[t].q->bits : bits;
    const size_t capacity = Lanes::capacity(bits + terms.vector_bits);
    const size_t longest = (capacity < kLongest ? capacity : kLongest) / 2 * 2;
    if (count < 3 || terms.count < 4 || longest == 0) {
      combine_each<Lanes, kLazy>(targets, count, terms, n);
      return;
    }
    const size_t batches = (count + kBatch - 1) / kBatch;
    for (size_t first = 0; first < terms.count; first += longest) {
      const size_t length = terms.count - first < longest ? terms.count - first : longest;
      for (size_t batch = 0; batch < batches; ++batch) {
        const size_t start = batch * count / batches, end = (batch + 1) * count / batches;
        stretch(
            targets + start, end - start, first,
            {terms.vectors + first, nullptr, length, terms.vector_bits, terms.offset, terms.stride},
            n);
      }
    }
  }

 private:
  using Vec = typename Lanes::Vec;
  using Sum = typename Lanes::Sum;
  using Signed = i64 __attribute__((vector_size(64)));
  static constexpr size_t kLongest = 96;  // vectors whose slices stay in L1 for all the targets
  static constexpr size_t kBatch = 32;
  static constexpr size_t kWidth = Lanes::kWidth;

  // Adds the terms from `first` on to what the earlier ones left in the outputs. The sums wrap
  // around on the way, and end exact.
  static void stretch(const SumTarget* targets, size_t count, size_t first, ScaledTerms terms,
                      size_t n) {
    u64 own[kBatch][2];
    for (size_t t = 0; t < count; ++t) {
      const u64* scalars = targets[t].scalars + first;
      u128 total = 0;
      for (size_t i = 0; i + 1 < terms.count; i += 2) total += u128{scalars[i]} * scalars[i + 1];
      own[t][0] = 0 - (static_cast<u64>(total) & Lanes::kMask);
      own[t][1] = 0 - static_cast<u64>(total >> Lanes::kBits);
    }
    for (size_t x = 0; x < n; x += kSums * kWidth) {
      const size_t at = place(terms, x);
      Sum shared[kSums]{};
      for (size_t i = 0; i + 1 < terms.count; i += 2) {
        for (size_t k = 0; k < kSums; ++k) {
          Lanes::multiply_add(shared[k], Lanes::load(terms.vectors[i] + at + k * kWidth),
                              Lanes::load(terms.vectors[i + 1] + at + k * kWidth));
        }
      }
      for (size_t t = 0; t < count; ++t) {
        fetch_share(terms, x, n, t, count);
        u64* out = targets[t].out + x;
        for (size_t k = 0; k < kSums; ++k) __builtin_prefetch(out + (2 * kSums + k) * kWidth, 1);
        Sum sums[kSums];
        for (size_t k = 0; k < kSums; ++k) {
          sums[k] = {own[t][0] - shared[k].low, own[t][1] - shared[k].high};
          if (first != 0) sums[k].low += Lanes::load(out + k * kWidth);
        }
        add_pairs(sums, terms, targets[t].scalars + first, at);
        const typename Lanes::Accumulator accumulator(*targets[t].q, 0);
        for (size_t k = 0; k < kSums; ++k) {
          const Vec upper = sums[k].high + Vec(Signed(sums[k].low) >> Lanes::kBits);
          const Vec folded = accumulator.folded(upper, sums[k].low);
          if (kLazy) {
            Lanes::store_lazy(out + k * kWidth, folded);
          } else {
            accumulator.store(out + k * kWidth, Lanes::join(folded));
          }
        }
      }
    }
  }

  [[gnu::always_inline]] static void add_pairs(Sum* sums, ScaledTerms terms, const u64* scalars,
                                               size_t at) {
    size_t i = 0;
    for (; i + 1 < terms.count; i += 2) {
      const u64 *x = terms.vectors[i] + at, *y = terms.vectors[i + 1] + at;
      const Vec a = Lanes::broadcast_lazy(scalars + i), b = Lanes::broadcast_lazy(scalars + i + 1);
      for (size_t k = 0; k < kSums; ++k) {
        Lanes::multiply_add(sums[k], Lanes::load(x + k * kWidth) + b,
                            Lanes::load(y + k * kWidth) + a);
      }
    }
    for (size_t k = 0; i < terms.count && k < kSums; ++k) {
      Lanes::multiply_add(sums[k], Lanes::load(terms.vectors[i] + at + k * kWidth),
                          Lanes::broadcast_lazy(scalars + i));
    }
  }
};

}  // namespace fheformer::simd
