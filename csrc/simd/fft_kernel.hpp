// The negacyclic FFT, written once over a vector of doubles.
//
// A real polynomial modulo X^N + 1 is a complex one modulo X^(N / 2) - i, so there is no twist.
// Passes of two stages run down to squares of lanes x lanes points, which are finished in
// registers. In memory, a vector of real parts is followed by its imaginary parts.
#pragma once

#include "simd/kernels.hpp"

namespace fheformer::simd {

template <class Word>
class Fft {
 public:
  [[gnu::flatten]] static void forward(u64* spectrum, const u64* poly, Digit digit,
                                       FftTables tables, const u64* upcoming) {
    const size_t n = tables.degree / 2;
    const u64 mask = (u64{1} << digit.bits) - 1;
    const Vec scale = splat(digit.scale);
    const Vec bias = splat(-(0x1p52 + static_cast<double>((mask >> 1) + 1)) * digit.scale);
    const auto real = [=](const u64* words) {
      const Words biased = ((load<Words>(words) + digit.offset) >> digit.shift & mask) | kTwoTo52;
      return Word::fused(__builtin_bit_cast(Vec, biased), scale, bias);
    };
    const auto put = [=](size_t x, Points z) { write(spectrum, x, z); };
    const auto get = [=](size_t x) { return read(spectrum, x); };
    pass<false>(
        tables, 1, [=](size_t x) { return Points{real(poly + x), real(poly + n + x)}; }, put);
    for (size_t nodes = 4; nodes < n / kSquare; nodes *= 4) pass<false>(tables, nodes, get, put);
    for (size_t start = 0; start < n; start += kSquare) {
      fetch(upcoming, start);
      Points z[kWidth];
      each<kWidth>([&](size_t k) { z[k] = get(start + k * kWidth); });
      stages<false, kWidth>(z, Uniform{tables, (n + start) / kSquare});
      transpose(z);
      stages<false, kWidth>(z, PerLane{tables, start / kSquare});
      each<kWidth>([&](size_t k) { put(start + k * kWidth, z[k]); });
    }
  }

  [[gnu::flatten]] static void add_inverse(u64* poly, SpectrumTerms terms, u64* scratch,
                                           FftTables tables, const u64* upcoming) {
    const size_t n = tables.degree / 2;
    const auto put = [=](size_t x, Points z) { write(scratch, x, z); };
    const auto get = [=](size_t x) { return read(scratch, x); };
    for (size_t start = 0; start < n; start += kSquare) {
      fetch(upcoming, start);
      Points z[kWidth];
      products(z, terms, start);
      stages<true, kWidth>(z, PerLane{tables, start / kSquare});
      transpose(z);
      stages<true, kWidth>(z, Uniform{tables, (n + start) / kSquare});
      each<kWidth>([&](size_t k) { put(start + k * kWidth, z[k]); });
    }
    for (size_t nodes = n / kSquare / 4; nodes > 1; nodes /= 4) pass<true>(tables, nodes, get, put);
    // Beside 3, the last 51 bits of a double are its fraction.
    const auto add = [](u64* words, Vec turns) {
      const Vec fraction = turns - Word::nearest(turns) + splat(3);
      store(words, load<Words>(words) + (__builtin_bit_cast(Words, fraction) << 13));
    };
    pass<true>(tables, 1, get, [=](size_t x, Points z) {
      add(poly + x, z.re);
      add(poly + n + x, z.im);
    });
  }

  [[gnu::flatten]] static void sum_products(u64* spectrum, SpectrumTerms terms, size_t degree) {
    for (size_t start = 0; start < degree / 2; start += kSquare) {
      Points z[kWidth];
      products(z, terms, start);
      each<kWidth>([&](size_t k) { write(spectrum, start + k * kWidth, z[k]); });
    }
  }

  static void rotated_difference(u64* __restrict out, const u64* in, size_t power, size_t degree) {
    const u64 flip = power < degree ? 0 : ~u64{0};
    const size_t shift = power & (degree - 1);
    for (size_t x = 0; x < shift; ++x) out[x] = flip - (in[degree - shift + x] ^ flip) - in[x];
    for (size_t x = shift; x < degree; ++x) out[x] = (in[x - shift] ^ flip) - flip - in[x];
  }

  static void add_scaled_rows(u64* sum, const u64* rows, const std::uint32_t* factors,
                              size_t words) {
    typedef std::uint32_t Halves __attribute__((vector_size(sizeof(Vec))));
    Halves scales[kSwitchDigits];
    each<kSwitchDigits>([&](size_t row) { scales[row] = Halves{} + factors[row]; });
    for (size_t x = 0; x < words; x += kWidth) {
      Halves total, next;
      __builtin_memcpy(&total, sum + x, sizeof total);
      each<kSwitchDigits>([&](size_t row) {
        __builtin_memcpy(&next, rows + row * words + x, sizeof next);
        total += next * scales[row];
      });
      __builtin_memcpy(sum + x, &total, sizeof total);
    }
  }

 private:
  using Vec = typename Word::Vec;
  typedef u64 Words __attribute__((vector_size(sizeof(Vec))));
  static constexpr size_t kWidth = Word::kWidth, kSquare = kWidth * kWidth;
  static constexpr u64 kTwoTo52 = u64{0x433} << 52;

  struct Points {
    Vec re, im;
  };
  // Both give the twiddle of one of the `count` nodes that lie at some depth under theirs.
  struct Uniform {
    FftTables tables;
    size_t node;
    Points operator()(size_t count, size_t which) const {
      const double* twiddle = tables.uniform + 2 * (node * count + which);
      return {splat(twiddle[0]), splat(twiddle[1])};
    }
  };
  struct PerLane {
    FftTables tables;
    size_t square;
    Points operator()(size_t count, size_t which) const {
      const double* re = tables.per_lane + 2 * kWidth * (square * (kWidth - 1) + count - 1 + which);
      return {load<Vec>(re), load<Vec>(re + kWidth)};
    }
  };

  template <size_t kCount, class Body>
  static void each(const Body& body) {
#pragma GCC unroll 8
    for (size_t k = 0; k < kCount; ++k) body(k);
  }
  template <class T>
  static T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
  }
  template <class T>
  static void store(void* to, T value) {
    __builtin_memcpy(to, &value, sizeof value);
  }
  static Vec splat(double x) { return x - Vec{}; }
  static Points read(const u64* spectrum, size_t x) {
    return {load<Vec>(spectrum + 2 * x), load<Vec>(spectrum + 2 * x + kWidth)};
  }
  static void write(u64* spectrum, size_t x, Points z) {
    store(spectrum + 2 * x, z.re);
    store(spectrum + 2 * x + kWidth, z.im);
  }
  static void fetch(const u64* upcoming, size_t start) {
    if (upcoming == nullptr) return;
    for (size_t x = 0; x < 2 * kSquare; x += 8) __builtin_prefetch(upcoming + 2 * start + x, 0, 2);
  }

  static Points multiply_add(Points a, Points b, Points sum) {
    return {Word::less_product(Word::fused(a.re, b.re, sum.re), a.im, b.im),
            Word::fused(a.im, b.re, Word::fused(a.re, b.im, sum.im))};
  }
  static void products(Points* z, SpectrumTerms terms, size_t start) {
    each<kWidth>([&](size_t k) { z[k] = Points{splat(0), splat(0)}; });
    for (size_t i = 0; i < terms.count; ++i) {
      each<kWidth>([&](size_t k) {
        const size_t x = start + k * kWidth;
        z[k] = multiply_add(read(terms.left[i], x), read(terms.right[i], x), z[k]);
      });
    }
  }
  static void transpose(Points* z) {
    Vec re[kWidth], im[kWidth];
    each<kWidth>([&](size_t k) { re[k] = z[k].re, im[k] = z[k].im; });
    Word::transpose(re);
    Word::transpose(im);
    each<kWidth>([&](size_t k) { z[k] = {re[k], im[k]}; });
  }

  template <bool kInverse>
  static void butterfly(Points& x, Points& y, Points w) {
    if constexpr (kInverse) {
      const Points d{x.re - y.re, x.im - y.im};
      x = {x.re + y.re, x.im + y.im};
      y = {Word::fused(d.im, w.im, d.re * w.re), Word::less_product(d.im * w.re, d.re, w.im)};
    } else {
      const Points sum = multiply_add(w, y, x);
      y = {Word::fused(splat(2), x.re, -sum.re), Word::fused(splat(2), x.im, -sum.im)};
      x = sum;
    }
  }
  // Every stage among kCount vectors.
  template <bool kInverse, size_t kCount, size_t kNodes = 1, class Twiddle>
  static void stages(Points* z, const Twiddle& twiddle) {
    if constexpr (kNodes < kCount) {
      constexpr size_t kHalf = kCount / kNodes / 2;
      if constexpr (kInverse) stages<kInverse, kCount, 2 * kNodes>(z, twiddle);
      each<kNodes>([&](size_t node) {
        const Points w = twiddle(kNodes, node);
        Points* first = z + 2 * kHalf * node;
        each<kHalf>([&](size_t k) { butterfly<kInverse>(first[k], first[kHalf + k], w); });
      });
      if constexpr (!kInverse) stages<kInverse, kCount, 2 * kNodes>(z, twiddle);
    }
  }
  template <bool kInverse, class Get, class Put>
  static void pass(FftTables tables, size_t nodes, Get get, Put put) {
    const size_t quarter = tables.degree / 8 / nodes;
    for (size_t node = 0; node < nodes; ++node) {
      const Uniform uniform{tables, nodes + node};
      const Points w[] = {uniform(1, 0), uniform(2, 0), uniform(2, 1)};
      for (size_t x = 4 * quarter * node; x < 4 * quarter * node + quarter; x += kWidth) {
        Points z[4];
        each<4>([&](size_t k) { z[k] = get(x + k * quarter); });
        stages<kInverse, 4>(z, [&](size_t count, size_t which) { return w[count - 1 + which]; });
        each<4>([&](size_t k) { put(x + k * quarter, z[k]); });
      }
    }
  }
};

template <class Word>
constexpr KernelSet with_torus(KernelSet set) {
  using F = Fft<Word>;
  set.torus = {Word::kWidth,          F::forward,        F::add_inverse, F::sum_products,
               F::rotated_difference, F::add_scaled_rows};
  return set;
}

}  // namespace fheformer::simd
