// The kernel set for AVX2 with FMA: residues as exact integers in doubles, four to a vector
// (van der Hoeven, Lecerf and Quintin, "Modular SIMD arithmetic in Mathemagix", 2016).
#include <immintrin.h>

#include "simd/vector_kernel.hpp"

namespace fheformer {
namespace {

// Up to here, sixteen forward stages stay under 12q < 2^52 with no reduction at all.
constexpr int kNarrowBits = 48;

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
constexpr SumPlans kSumPlans;

// Lazy values are signed and under 2^52 in size. Wide primes need more reductions to stay there.
template <bool kIsWide>
struct FmaLanes {
  using Vec = __m256d;
  using Twiddle = Vec;
  struct Sum {
    Vec high, low;
  };
  static constexpr size_t kWidth = 4;
  static constexpr size_t kTwiddleWords = 1;

  explicit FmaLanes(const Modulus& modulus)
      : q(all(static_cast<double>(modulus.value))), reciprocal(all(modulus.reciprocal)) {}

  static Vec all(double x) { return _mm256_set1_pd(x); }

  // Centred, which halves every quotient.
  static void write_twiddle(u64* out, size_t /*stride*/, u64 factor, const Modulus& modulus) {
    const u64 centred = factor > modulus.value / 2 ? factor - modulus.value : factor;
    const auto real = static_cast<double>(static_cast<i64>(centred));
    __builtin_memcpy(out, &real, sizeof real);
  }
  static Twiddle broadcast_twiddle(const u64* at) { return broadcast_lazy(at); }
  static Twiddle load_twiddle(const u64* at) { return load_lazy(at); }

  static Vec load_lazy(const u64* at) {
    return _mm256_loadu_pd(reinterpret_cast<const double*>(at));
  }
  static Vec broadcast_lazy(const u64* at) {
    return _mm256_broadcast_sd(reinterpret_cast<const double*>(at));
  }
  static Vec from_residue(Vec bits) { return _mm256_or_pd(bits, all(0x1p52)) - all(0x1p52); }
  static Vec load(const u64* at) { return from_residue(load_lazy(at)); }
  static Vec to_real(Vec x) { return x; }
  static Vec from_real(Vec x) { return x; }

  static void store_lazy(u64* at, Vec x) { _mm256_storeu_pd(reinterpret_cast<double*>(at), x); }
  // |x| < q.
  void store_small(u64* at, Vec x) const {
    const Vec negative = _mm256_cmp_pd(x, _mm256_setzero_pd(), _CMP_LT_OQ);
    const Vec shifted = x + _mm256_blendv_pd(all(0x1p52), q + all(0x1p52), negative);
    store_lazy(at, _mm256_xor_pd(shifted, all(0x1p52)));
  }
  void store(u64* at, Vec x) const { store_small(at, settle(x)); }
  void store_product(u64* at, Vec x, Twiddle w) const { store_small(at, multiply(x, w)); }

  // x less the nearest multiple of q, for |x / q| < 2^51.
  Vec settle(Vec x) const {
    const Vec quotient = _mm256_fmadd_pd(x, reciprocal, all(0x1.8p52)) - all(0x1.8p52);
    return _mm256_fnmadd_pd(quotient, q, x);
  }
  Vec settle_if_wide(Vec x) const { return kIsWide ? settle(x) : x; }

  // |x| < 2^52 gives a result of size at most q * (1/2 + |x| / 2^53).
  Vec multiply(Vec x, Twiddle w) const {
    const Vec rounded = x * w;
    return settle(rounded) + _mm256_fmsub_pd(x, w, rounded);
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

  static void transpose(Vec* x) {
    const Vec a = _mm256_unpacklo_pd(x[0], x[1]), b = _mm256_unpackhi_pd(x[0], x[1]);
    const Vec c = _mm256_unpacklo_pd(x[2], x[3]), d = _mm256_unpackhi_pd(x[2], x[3]);
    x[0] = _mm256_permute2f128_pd(a, c, 0x20);
    x[1] = _mm256_permute2f128_pd(b, d, 0x20);
    x[2] = _mm256_permute2f128_pd(a, c, 0x31);
    x[3] = _mm256_permute2f128_pd(b, d, 0x31);
  }

  static void multiply_add(Sum& sum, Vec a, Vec b) {
    const Vec high = _mm256_fmadd_pd(a, b, sum.high);
    sum = {high, sum.low + _mm256_fmadd_pd(a, b, sum.high - high)};
  }

  class Accumulator {
   public:
    Accumulator(const Modulus& modulus, int operand_bits)
        : lanes_(modulus), plan_(kSumPlans.by_product_bits[operand_bits + modulus.bits]) {}
    size_t capacity() const { return plan_.terms; }
    Sum zero() const { return {all(plan_.start), _mm256_setzero_pd()}; }
    // The first quotient may pass 2^51 and be a few units off; `settle` takes up the rest.
    void fold(Sum& sum) const {
      const Vec high = sum.high - all(plan_.start);
      const Vec quotient =
          _mm256_round_pd(high * lanes_.reciprocal, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
      sum = {all(plan_.start), lanes_.settle(_mm256_fnmadd_pd(quotient, lanes_.q, high) + sum.low)};
    }
    static Vec value(Sum folded) { return folded.low; }
    void store(u64* at, Sum folded) const { lanes_.store_small(at, folded.low); }

   private:
    FmaLanes lanes_;
    SumPlan plan_;
  };

  Vec q, reciprocal;
};

constexpr KernelSet kNarrow = simd::make_kernel_set<FmaLanes<false>>("avx2");
constexpr KernelSet kWide = simd::make_kernel_set<FmaLanes<true>>("avx2");

const KernelSet& fitting(const Modulus& q, size_t n) {
  return q.bits > kNarrowBits || n > (size_t{1} << 16) ? kWide : kNarrow;
}

constexpr KernelSet kAvx2 = [] {
  KernelSet set = kWide;
  set.forward = [](u64* out, const u64* in, size_t n, Twiddles twiddles, const Modulus& q) {
    fitting(q, n).forward(out, in, n, twiddles, q);
  };
  set.inverse = [](u64* out, const u64* in, size_t n, Twiddles twiddles, u64 factor,
                   const Modulus& q) { fitting(q, n).inverse(out, in, n, twiddles, factor, q); };
  set.forward_combination = [](u64* out, ScaledTerms terms, Addend addend, size_t n,
                               Twiddles twiddles, const Modulus& q) {
    fitting(q, n).forward_combination(out, terms, addend, n, twiddles, q);
  };
  return set;
}();

}  // namespace

const KernelSet& avx2_kernels() { return kAvx2; }

}  // namespace fheformer
