// Lazy integer arithmetic (Harvey, "Faster arithmetic for number-theoretic transforms", 2014),
// shared by the portable and IFMA sets. Forward values stay in [0, 4q), inverse ones in [0, 2q).
//
// `Word` supplies the vector type and the two halves of a product of kBits-bit numbers.
#pragma once

#include "simd/modulus.hpp"

namespace fheformer::simd {

template <class Word>
struct IntegerLanes : Word {
  using Vec = typename Word::Vec;
  struct Twiddle {
    Vec value, quotient;
  };
  static constexpr size_t kTwiddleWords = 2, kGrownSums = 0;
  static constexpr bool kOperandsAreResidues = true;
  static constexpr int kDroppedBits = 64 - Word::kBits;

  explicit IntegerLanes(const Modulus& modulus) : q(Vec{} + modulus.value), twice_q(q + q) {}

  static void write_twiddle(u64* out, u64 factor, const Modulus& modulus) {
    out[0] = factor;
    out[1] = modulus.factor(factor).quotient >> kDroppedBits;
  }
  static Twiddle spread(ShoupFactor factor) {
    return {Vec{} + factor.value, Vec{} + (factor.quotient >> kDroppedBits)};
  }
  static Twiddle broadcast_twiddle(const u64* at) { return {Vec{} + at[0], Vec{} + at[1]}; }
  // The quotient determines the factor, and one product is cheaper than reading it.
  Twiddle load_twiddle(const u64* at) const {
    return {Word::add_high(Vec{} + 1, load(at), q), load(at)};
  }

  static Vec load(const u64* at) {
    Vec value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
  }
  static Vec load_lazy(const u64* at) { return load(at); }
  static Vec broadcast_lazy(const u64* at) { return Vec{} + *at; }
  static Vec load_scalar(u64 residue) { return Vec{} + residue; }
  static Vec from_residue(Vec x) { return x; }
  static void store_lazy(u64* at, Vec x) { __builtin_memcpy(at, &x, sizeof x); }
  void store(u64* at, Vec x) const { store_lazy(at, below(below(x, twice_q), q)); }
  void store_product(u64* at, Vec x, Twiddle w) const { store_lazy(at, below(multiply(x, w), q)); }

  // x in [0, 2 * bound) to [0, bound).
  static Vec below(Vec x, Vec bound) {
    const Vec less = x - bound;
    return less < x ? less : x;
  }
  // Any kBits-bit x, to [0, 2q).
  Vec multiply(Vec x, Twiddle w) const {
    return Word::low_difference(Vec{}, x, w.value, Word::add_high(Vec{}, x, w.quotient), q);
  }
  void forward_butterfly(Vec& x, Vec& y, Twiddle w) const {
    const Vec left = below(x, twice_q), right = multiply(y, w);
    x = left + right;
    y = left + twice_q - right;
  }
  void inverse_butterfly(Vec& x, Vec& y, Twiddle w) const {
    const Vec difference = x + twice_q - y;
    x = below(x + y, twice_q);
    y = multiply(difference, w);
  }
  static Vec enter(Vec x) { return x; }
  static Vec settle(Vec x) { return x; }
  static Vec settle_if_wide(Vec x) { return x; }

  class Accumulator {
   public:
    using Sum = typename Word::Sum;
    Accumulator(const Modulus& modulus, int operand_bits)
        : lanes_(modulus),
          one_(spread(modulus.one)),
          radix_(spread(Word::kBits == 52 ? modulus.two_to_52 : modulus.two_to_64)),
          capacity_(Word::capacity(operand_bits + modulus.bits)) {}
    size_t capacity() const { return capacity_; }
    static Sum zero() { return Word::join(Vec{}); }
    // Two of Shoup's products, by the radix and by 1, with their quotients joined. Under 4q.
    Vec folded(Vec upper, Vec lower) const {
      const Vec quotient =
          Word::add_high(Word::add_high(Vec{}, upper, radix_.quotient), lower, one_.quotient);
      return Word::low_difference(lower, upper, radix_.value, quotient, lanes_.q);
    }
    void fold(Sum& sum) const { sum = Word::join(folded(Word::upper(sum), Word::lower(sum))); }
    static Vec value(Sum folded) { return Word::lower(folded); }
    void store(u64* at, Sum folded) const { store_value(at, value(folded)); }
    void store_value(u64* at, Vec x) const { lanes_.store(at, x); }
    void add_value(u64* at, Vec x) const { lanes_.store(at, below(x, lanes_.twice_q) + load(at)); }

   private:
    IntegerLanes lanes_;
    Twiddle one_, radix_;
    size_t capacity_;
  };

  Vec q, twice_q;
};

}  // namespace fheformer::simd
