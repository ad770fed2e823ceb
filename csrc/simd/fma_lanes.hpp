// Residues as exact integers in doubles, shared by the AVX2 and NEON sets (van der Hoeven, Lecerf
// and Quintin, "Modular SIMD arithmetic in Mathemagix", 2016).
//
// `Word` supplies the vector types, the shuffles, and three operations that round once.
#pragma once

#include "simd/vector_kernel.hpp"

namespace fheformer::simd {

// Up to here, sixteen forward stages stay under 12q < 2^52 with no reduction at all.
inline constexpr int kNarrowBits = 48;

inline bool is_wide(const Modulus& q, size_t n) {
  return q.bits > kNarrowBits || n > (size_t{1} << 16);
}

// A sum is high + low. `high` starts at 2^(52 + shift), which rounds it to multiples of 2^shift,
// and a second FMA recovers what that rounding dropped. `terms` is the most that keeps `high` in
// its binade and every later step exact.
struct SumPlan {
  double start;
  size_t terms;
};

constexpr SumPlan plan_sum(int product_bits) {
  SumPlan best{0, 0};
  for (int shift = 2; shift <= 51; ++shift) {
    const int room = 52 + shift - product_bits;
    if (room < 0) continue;
    const u64 by_high = u64{1} << (room < 20 ? room : 20);
    const u64 by_low = ((u64{7} << 50) - (u64{1} << shift)) >> (shift - 1);
    const u64 terms = by_high < by_low ? by_high : by_low;
    if (terms > best.terms) best = {0x1p52 * static_cast<double>(u64{1} << shift), terms};
  }
  return best;
}

struct SumPlans {
  constexpr SumPlans() {
    for (int bits = 0; bits <= 2 * kMaxPrimeBits; ++bits) by_product_bits[bits] = plan_sum(bits);
  }
  SumPlan by_product_bits[2 * kMaxPrimeBits + 1]{};
};
inline constexpr SumPlans kSumPlans;

// Lazy values are signed and under 2^52 in size. Wide primes need more reductions to stay there.
template <class Word, bool kIsWide>
struct FmaLanes : Word {
  using Vec = typename Word::Vec;
  using Bits = typename Word::Bits;
  using Word::fused;
  using Twiddle = Vec;
  struct Sum {
    Vec high, low;
  };
  static constexpr size_t kTwiddleWords = 1, kGrownSums = kIsWide ? 2 : 1;
  static constexpr bool kOperandsAreResidues = false;
  static constexpr int kPassStages = 2;

  explicit FmaLanes(const Modulus& modulus)
      : q(all(static_cast<double>(modulus.value))), reciprocal(all(modulus.reciprocal)) {}

  static Vec all(double x) { return x - Vec{}; }

  // Centred, which halves every quotient.
  static void write_twiddle(u64* out, u64 factor, const Modulus& modulus) {
    const u64 centred = factor > modulus.value / 2 ? factor - modulus.value : factor;
    const auto real = static_cast<double>(static_cast<i64>(centred));
    __builtin_memcpy(out, &real, sizeof real);
  }
  static Twiddle broadcast_twiddle(const u64* at) { return broadcast_lazy(at); }
  static Twiddle load_twiddle(const u64* at) { return load_lazy(at); }

  static Vec load_lazy(const u64* at) {
    Vec value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
  }
  static Vec broadcast_lazy(const u64* at) {
    double value = 0;
    __builtin_memcpy(&value, at, sizeof value);
    return all(value);
  }
  static Vec from_residue(Vec bits) { return Vec(Bits(bits) | Bits(all(0x1p52))) - all(0x1p52); }
  static Vec load(const u64* at) { return from_residue(load_lazy(at)); }
  static Vec load_scalar(u64 residue) { return all(static_cast<double>(residue)); }
  static Vec to_real(Vec x) { return x; }
  static Vec from_real(Vec x) { return x; }

  static void store_lazy(u64* at, Vec x) { __builtin_memcpy(at, &x, sizeof x); }
  // |x| < q.
  void store_small(u64* at, Vec x) const {
    const Vec shifted = x + (x < Vec{} ? q + all(0x1p52) : all(0x1p52));
    store_lazy(at, Vec(Bits(shifted) ^ Bits(all(0x1p52))));
  }
  void store(u64* at, Vec x) const { store_small(at, settle(x)); }
  void store_product(u64* at, Vec x, Twiddle w) const { store_small(at, multiply(x, w)); }

  // x less the nearest multiple of q, for |x / q| < 2^51.
  Vec settle(Vec x) const {
    const Vec quotient = fused(x, reciprocal, all(0x1.8p52)) - all(0x1.8p52);
    return Word::less_product(x, quotient, q);
  }
  static Vec enter(Vec x) { return x; }
  Vec settle_if_wide(Vec x) const { return kIsWide ? settle(x) : x; }

  // |x| < 2^52 gives a result of size at most q * (1/2 + |x| / 2^53).
  Vec multiply(Vec x, Twiddle w) const {
    const Vec rounded = x * w;
    return settle(rounded) - Word::less_product(rounded, x, w);
  }
  void forward_butterfly(Vec& x, Vec& y, Twiddle w) const {
    const Vec product = multiply(y, w);
    y = x - product;
    x = x + product;
  }
  void inverse_butterfly(Vec& x, Vec& y, Twiddle w) const {
    const Vec difference = x - y;
    x = x + y;
    y = multiply(difference, w);
  }

  static void multiply_add(Sum& sum, Vec a, Vec b) {
    const Vec high = fused(a, b, sum.high);
    sum = {high, sum.low + fused(a, b, sum.high - high)};
  }

  class Accumulator {
   public:
    Accumulator(const Modulus& modulus, int operand_bits)
        : lanes_(modulus), plan_(kSumPlans.by_product_bits[operand_bits + modulus.bits]) {}
    size_t capacity() const { return plan_.terms; }
    Sum zero() const { return {all(plan_.start), Vec{}}; }
    // The first quotient may pass 2^51 and be a few units off; `settle` takes up the rest.
    void fold(Sum& sum) const {
      const Vec high = sum.high - all(plan_.start);
      const Vec quotient = Word::nearest(high * lanes_.reciprocal);
      sum = {all(plan_.start),
             lanes_.settle(Word::less_product(high, quotient, lanes_.q) + sum.low)};
    }
    static Vec value(Sum folded) { return folded.low; }
    void store(u64* at, Sum folded) const { store_value(at, folded.low); }
    void store_value(u64* at, Vec x) const { lanes_.store_small(at, x); }
    void add_value(u64* at, Vec x) const { lanes_.store(at, x + load(at)); }

   private:
    FmaLanes lanes_;
    SumPlan plan_;
  };

  Vec q, reciprocal;
};

template <class Word>
constexpr KernelSet make_fma_kernel_set(const char* name) {
  using Narrow = FmaLanes<Word, false>;
  using Wide = FmaLanes<Word, true>;
  KernelSet set = make_kernel_set<Wide>(name);
  set.forward = [](u64* out, const u64* in, size_t n, Twiddles twiddles, const Modulus& q) {
    (is_wide(q, n) ? forward<Wide> : forward<Narrow>)(out, in, n, twiddles, q);
  };
  set.inverse = [](u64* out, const u64* in, size_t n, Twiddles twiddles, u64 factor,
                   const Modulus& q) {
    (is_wide(q, n) ? inverse<Wide> : inverse<Narrow>)(out, in, n, twiddles, factor, q);
  };
  set.forward_sums = [](u64* data, Addend addend, size_t n, Twiddles twiddles, const Modulus& q) {
    (is_wide(q, n) ? forward_sums<Wide> : forward_sums<Narrow>)(data, addend, n, twiddles, q);
  };
  return set;
}

}  // namespace fheformer::simd
