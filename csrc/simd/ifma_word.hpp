// Eight lanes of 52-bit multiply-adds. Everything but three instructions is in the compiler's
// generic vector syntax, so a test can supply them in software and run this code on any CPU.
#pragma once

#include "simd/modulus.hpp"

namespace fheformer::simd {

using U64x8 = u64 __attribute__((vector_size(64)));

// `Instructions::low(s, a, b)` and `high(s, a, b)` add to s the low or the high 52 bits of the
// product of the low 52 bits of a and b. Lane k of `shuffle(x, order)` is x[order[k]].
template <class Instructions>
struct IfmaWord {
  using Vec = U64x8;
  using Real = double __attribute__((vector_size(64)));
  struct Sum {
    Vec low, high;
  };
  static constexpr size_t kWidth = 8;
  static constexpr int kBits = 52, kPassStages = 3;
  static constexpr u64 kMask = (u64{1} << kBits) - 1;

  static Vec add_high(Vec sum, Vec a, Vec b) { return Instructions::high(sum, a, b); }
  // sum + a * b - c * d, in 52 bits.
  static Vec low_difference(Vec sum, Vec a, Vec b, Vec c, Vec d) {
    return Instructions::low(Instructions::low(sum, a, b), c, Vec{} - d) & kMask;
  }
  static Vec shuffle(Vec x, const u64* order) {
    Vec lanes;
    __builtin_memcpy(&lanes, order, sizeof lanes);
    return Instructions::shuffle(x, lanes);
  }
  static Real to_real(Vec x) { return __builtin_convertvector(x, Real); }
  static Vec from_real(Real x) { return __builtin_convertvector(x, Vec); }

  static void transpose(Vec* square) {
    exchange<1>(square);
    exchange<2>(square);
    exchange<4>(square);
  }

  // The low halves must fit 64 bits, and the high halves with their carries 52.
  static size_t capacity(int product_bits) {
    return product_bits <= 93 ? 2046 : (size_t{1} << (2 * kBits - product_bits)) - 1;
  }
  static void multiply_add(Sum& sum, Vec a, Vec b) {
    sum = {Instructions::low(sum.low, a, b), Instructions::high(sum.high, a, b)};
  }
  static Sum join(Vec x) { return {x, Vec{}}; }
  static Vec upper(Sum sum) { return sum.high + (sum.low >> kBits); }
  // Only its low 52 bits count, unless the sum was just folded.
  static Vec lower(Sum sum) { return sum.low; }

 private:
  // Lane `lane` of the result, as an index into two vectors laid end to end.
  static constexpr u64 source(u64 bit, u64 from, u64 lane) {
    return ((lane & bit) != 0 ? kWidth : 0) + ((lane & ~bit) | from);
  }

  template <u64 kBit, u64 kFrom, u64... kLane>
  static Vec interleave(Vec a, Vec b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, source(kBit, kFrom, kLane)...);
#else
    return __builtin_shuffle(a, b, Vec{source(kBit, kFrom, kLane)...});
#endif
  }

  // Swaps one bit of the row index with the same bit of the lane index.
  template <u64 kBit>
  static void exchange(Vec* square) {
#pragma GCC unroll 8
    for (size_t row = 0; row < kWidth; ++row) {
      if ((row & kBit) != 0) continue;
      const Vec a = square[row], b = square[row + kBit];
      square[row] = interleave<kBit, 0, 0, 1, 2, 3, 4, 5, 6, 7>(a, b);
      square[row + kBit] = interleave<kBit, kBit, 0, 1, 2, 3, 4, 5, 6, 7>(a, b);
    }
  }
};

}  // namespace fheformer::simd
