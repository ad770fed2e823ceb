// The IFMA set's NTT for primes with room to spare, at five instructions a butterfly and six back.
//
// IFMA reads only the low 52 bits of a lane, so values are kept modulo 2^52 and never masked.
// Going forwards, they lie around a multiple of q in the middle of that range, and each stage moves
// them by at most q.
#pragma once

#include "simd/ifma_sums.hpp"
#include "simd/ifma_word.hpp"
#include "simd/integer_lanes.hpp"

namespace fheformer::simd {

// With kBits = 46, seventeen stages stay in range. With 48, the first pass leaves values within 5q
// of the middle, later ones within 4q, and no operand strays past 7q. An inverse pass starts
// from values under a quarter of the middle, which its sums then double three times.
template <class Instructions, int kBits>
struct CentredLanes : IntegerLanes<IfmaWord<Instructions>> {
  using Base = IntegerLanes<IfmaWord<Instructions>>;
  using Vec = typename Base::Vec;
  static constexpr u64 kMiddle = u64{1} << (51 - kBits);  // in multiples of q
  static constexpr size_t kGrownSums = kBits > 46 ? 4 : 1;

  explicit CentredLanes(const Modulus& modulus)
      : Base(modulus),
        minus_q(Vec{} - modulus.value),
        reciprocal(Base::spread(modulus.one).quotient),
        offset(Vec{} + (kMiddle - 2) * modulus.value),
        middle(Vec{} + kMiddle * modulus.value) {}

  Vec enter(Vec x) const { return x + offset; }
  // x less the multiple of q that leaves it from `floor` * q up to 2q more.
  Vec reduced(Vec x, u64 floor) const {
    return Instructions::low(x, Instructions::high(Vec{} - floor, x, reciprocal), minus_q);
  }
  Vec settle(Vec x) const { return reduced(x, 0); }
  Vec settle_if_wide(Vec x) const { return kBits > 46 ? reduced(x, kMiddle - 1) : x; }
  void store(u64* at, Vec x) const {
    Base::store_lazy(at, Base::below(settle(x) & Base::kMask, this->q));
  }
  void forward_butterfly(Vec& x, Vec& y, typename Base::Twiddle w) const {
    const Vec twice = x + x, quotient = Instructions::high(Vec{} + 1, y, w.quotient);
    x = Instructions::low(Instructions::low(x, y, w.value), quotient, minus_q);
    y = twice - x;
  }
  void inverse_butterfly(Vec& x, Vec& y, typename Base::Twiddle w) const {
    const Vec difference = x + middle - y;
    x += y;
    y = Instructions::low(Instructions::low(Vec{}, difference, w.value),
                          Instructions::high(Vec{}, difference, w.quotient), minus_q);
  }

  Vec minus_q, reciprocal, offset, middle;
};

template <class Instructions>
constexpr KernelSet make_ifma_kernel_set(const char* name) {
  using Wide = IntegerLanes<IfmaWord<Instructions>>;
  using Medium = CentredLanes<Instructions, 48>;
  using Narrow = CentredLanes<Instructions, 46>;
  KernelSet set = make_kernel_set<Wide>(name);
  set.forward = [](u64* out, const u64* in, size_t n, Twiddles twiddles, const Modulus& q) {
    const auto roomy = q.bits > 46 ? forward<Medium> : forward<Narrow>;
    (q.bits > 48 ? forward<Wide> : roomy)(out, in, n, twiddles, q);
  };
  set.forward_sums = [](u64* data, Addend addend, size_t n, Twiddles twiddles, const Modulus& q) {
    const auto roomy = q.bits > 46 ? forward_sums<Medium> : forward_sums<Narrow>;
    (q.bits > 48 ? forward_sums<Wide> : roomy)(data, addend, n, twiddles, q);
  };
  set.inverse = [](u64* out, const u64* in, size_t n, Twiddles twiddles, u64 factor,
                   const Modulus& q) {
    const auto roomy = q.bits > 46 ? inverse<Medium> : inverse<Narrow>;
    (q.bits > 48 ? inverse<Wide> : roomy)(out, in, n, twiddles, factor, q);
  };
  set.combine_each = PairedSums<Wide, false>::run;
  set.sum_each = PairedSums<Wide, true>::run;
  return set;
}

}  // namespace fheformer::simd
