// The negacyclic NTT, written once over a lane type (Cooley-Tukey out, Gentleman-Sande back).
//
// It recurses depth first, Lanes::kPassStages stages a pass, so that all but the first passes run
// in L1. The last log2(lanes) stages run across a transposed square of vectors.
//
// A lane type keeps values in its own lazy range between `load` and `store`:
//   enter                                  from a residue or a folded sum into the forward range
//   forward_butterfly, inverse_butterfly   one stage, within that range
//   settle, settle_if_wide                 shrink a value, where the range needs it
//   kGrownSums                             how many outputs of an inverse pass need `settle`
#pragma once

#include "simd/kernels.hpp"

namespace fheformer::simd {

// What a pass reads: residues, what folded sums leave, or an earlier pass's values.
enum class Source : std::uint8_t { kResidues, kSums, kOwn };

template <class Lanes>
class Ntt {
 public:
  Ntt(Twiddles twiddles, size_t n, const Modulus& q) : twiddles_(twiddles), n_(n), q_(q) {}

  template <Source kSource>
  void forward(u64* out, const u64* in, Addend addend) {
    other_ = addend.residues;
    if (other_ != nullptr) Lanes::write_twiddle(factor_, addend.factor, q_);
    const size_t radix = radix_of(n_);
    with_radix(radix, [&]<size_t kRadix>() { forward_pass<kRadix, kSource>(out, in, n_, 1, 1); });
    for (size_t k = 0; k < radix; ++k) forward_block(out + k * n_ / radix, n_ / radix, radix + k);
  }

  void inverse(u64* out, const u64* in, u64 factor) {
    other_ = in;
    Lanes::write_twiddle(factor_, factor, q_);
    const size_t radix = radix_of(n_);
    for (size_t k = 0; k < radix; ++k) inverse_block(out + k * n_ / radix, n_ / radix, radix + k);
    with_radix(radix, [&]<size_t kRadix>() { inverse_pass<kRadix, true>(out, n_, 1, 1); });
  }

 private:
  using Vec = typename Lanes::Vec;
  using Twiddle = typename Lanes::Twiddle;
  static constexpr size_t kWidth = Lanes::kWidth;
  static constexpr size_t kSquare = kWidth * kWidth;
  static constexpr size_t kCached = 2048;  // values that stay in L1 beside their twiddles
  static constexpr size_t kLine = 8;

  // Of the first pass over a block. No later pass has a single stage, and a whole transform's first
  // leaves whole squares.
  static size_t radix_of(size_t size) {
    const int stages = __builtin_ctzll(size / kWidth);
    if (Lanes::kPassStages == 3 && (stages == 3 || stages > 5)) return 8;
    return Lanes::kPassStages == 2 && stages % 2 == 1 ? 2 : 4;
  }

  template <class Pass>
  static void with_radix(size_t radix, const Pass& pass) {
    if (radix == 4) pass.template operator()<4>();
    if constexpr (Lanes::kPassStages == 3) {
      if (radix == 8) pass.template operator()<8>();
    } else {
      if (radix == 2) pass.template operator()<2>();
    }
  }

  // The factors of a pass over tree node `node`, numbered as a tree of their own.
  template <size_t kRadix>
  void load_tree(Twiddle* tree, size_t node) const {
#pragma GCC unroll 8
    for (size_t index = 1; index < kRadix; ++index) {
      const size_t row = size_t{1} << (63 - __builtin_clzll(index));
      tree[index] = Lanes::broadcast_twiddle(twiddles_.uniform +
                                             (node * row + index - row) * Lanes::kTwiddleWords);
    }
  }

  template <size_t kRadix, class Tree>
  static void forward_stages(const Lanes& lanes, Vec* x, const Tree& tree) {
#pragma GCC unroll 4
    for (size_t half = kRadix / 2; half >= 1; half /= 2) {
#pragma GCC unroll 8
      for (size_t k = 0; k < kRadix; ++k) {
        if ((k & half) == 0)
          lanes.forward_butterfly(x[k], x[k + half], tree((kRadix + k) / (2 * half)));
      }
    }
  }

  template <size_t kRadix, class Tree>
  static void inverse_stages(const Lanes& lanes, Vec* x, const Tree& tree) {
#pragma GCC unroll 4
    for (size_t half = 1; half < kRadix; half *= 2) {
#pragma GCC unroll 8
      for (size_t k = 0; k < kRadix; ++k) {
        if ((k & half) == 0)
          lanes.inverse_butterfly(x[k], x[k + half], tree((kRadix + k) / (2 * half)));
      }
    }
  }

  // A pass in L1 leaves the memory idle, so it fetches what the next squares will read: half as
  // many values as it transforms.
  struct Fetcher {
    const u64 *twiddles = nullptr, *other = nullptr;
    template <size_t kValues>
    void advance() {
      if (kValues < 2 * kLine || twiddles == nullptr) return;
#pragma GCC unroll 4
      for (size_t word = 0; word < kValues / 2; word += kLine) {
        __builtin_prefetch(twiddles + word, 0, 2);
        __builtin_prefetch(other + word, 0, 2);
      }
      twiddles += kValues / 2 / kWidth * (kWidth - 1);
      other += kValues / 2;
    }
  };

  // For the half of `size` values that starts at `start`.
  Fetcher fetcher(size_t start, bool wanted) const {
    if (!wanted || start >= n_) return {};
    return {square_twiddles(start), other_ == nullptr ? square_twiddles(start) : other_ + start};
  }

  const u64* square_twiddles(size_t start) const {
    return twiddles_.per_lane + start / kWidth * (kWidth - 1);
  }

  // Over `blocks` consecutive blocks of `size`, the first being tree node `node`.
  template <size_t kRadix, Source kSource>
  void forward_pass(u64* out, const u64* in, size_t size, size_t node, size_t blocks,
                    Fetcher ahead = {}) const {
    const Lanes lanes(q_);
    const size_t part = size / kRadix;
    for (size_t b = 0; b < blocks; ++b, in += size, out += size) {
      Twiddle tree[kRadix];
      load_tree<kRadix>(tree, node + b);
      for (size_t i = 0; i < part; i += kWidth) {
        Vec x[kRadix];
#pragma GCC unroll 8
        for (size_t k = 0; k < kRadix; ++k) {
          const u64* at = in + k * part + i;
          x[k] = kSource == Source::kResidues ? lanes.load(at) : lanes.load_lazy(at);
          if (kSource != Source::kOwn) x[k] = lanes.enter(x[k]);
        }
        // Only x[0] reaches the outputs without passing a multiplication.
        if (kSource == Source::kOwn) x[0] = lanes.settle_if_wide(x[0]);
        ahead.template advance<kRadix * kWidth>();
        forward_stages<kRadix>(lanes, x, [&](size_t index) { return tree[index]; });
#pragma GCC unroll 8
        for (size_t k = 0; k < kRadix; ++k) lanes.store_lazy(out + k * part + i, x[k]);
      }
    }
  }

  template <size_t kRadix, bool kIsLast>
  void inverse_pass(u64* data, size_t size, size_t node, size_t blocks, Fetcher ahead = {}) const {
    const Lanes lanes(q_);
    const Twiddle scale = Lanes::broadcast_twiddle(factor_);
    const size_t part = size / kRadix;
    for (size_t b = 0; b < blocks; ++b, data += size) {
      Twiddle tree[kRadix];
      load_tree<kRadix>(tree, node + b);
      for (size_t i = 0; i < part; i += kWidth) {
        Vec x[kRadix];
#pragma GCC unroll 8
        for (size_t k = 0; k < kRadix; ++k) x[k] = lanes.load_lazy(data + k * part + i);
        ahead.template advance<kRadix * kWidth>();
        inverse_stages<kRadix>(lanes, x, [&](size_t index) { return tree[index]; });
        if (!kIsLast) settle_sums<kRadix>(lanes, x);
#pragma GCC unroll 8
        for (size_t k = 0; k < kRadix; ++k) {
          if (kIsLast) {
            lanes.store_product(data + k * part + i, x[k], scale);
          } else {
            lanes.store_lazy(data + k * part + i, x[k]);
          }
        }
      }
    }
  }

  // The upper half are products, which are small already.
  template <size_t kRadix>
  static void settle_sums(const Lanes& lanes, Vec* x) {
#pragma GCC unroll 4
    for (size_t k = 1; k <= kRadix / 2; ++k) {
      if (k <= Lanes::kGrownSums) x[k - 1] = lanes.settle(x[k - 1]);
    }
  }

  void forward_block(u64* data, size_t size, size_t node) const {
    const size_t start = node * size - n_;
    size_t blocks = 1;
    for (size_t radix = 0; size / blocks > kWidth; blocks *= radix) {
      radix = radix_of(size / blocks);
      const size_t left = size / blocks / radix;  // each of the last two passes fetches a half
      const Fetcher ahead = fetcher(start + (left == kWidth ? size / 2 : 0), left <= 8 * kWidth);
      with_radix(radix, [&]<size_t kRadix>() {
        forward_pass<kRadix, Source::kOwn>(data, data, size / blocks, node * blocks, blocks, ahead);
      });
      if (size <= kCached) continue;
      for (size_t k = 0; k < radix; ++k) forward_block(data + k * left, left, radix * node + k);
      return;
    }
    if (other_ == nullptr) {
      forward_squares<false>(data, size, start);
    } else {
      forward_squares<true>(data, size, start);
    }
  }

  void inverse_block(u64* data, size_t size, size_t node) const {
    if (size <= kCached) {
      inverse_squares(data, size, node * size - n_);
      inverse_passes(data, size, node, 1);
      return;
    }
    const size_t radix = radix_of(size), part = size / radix;
    for (size_t k = 0; k < radix; ++k) inverse_block(data + k * part, part, radix * node + k);
    with_radix(radix, [&]<size_t kRadix>() { inverse_pass<kRadix, false>(data, size, node, 1); });
  }

  // The passes over a cached block, from the narrowest up to that of `blocks` blocks.
  void inverse_passes(u64* data, size_t size, size_t node, size_t blocks) const {
    if (size / blocks <= kWidth) return;
    const size_t radix = radix_of(size / blocks), left = size / blocks / radix;
    inverse_passes(data, size, node, blocks * radix);
    const size_t next = (node + 1) * size - n_;
    const Fetcher ahead = fetcher(next + (left == kWidth ? 0 : size / 2), left <= 8 * kWidth);
    with_radix(radix, [&]<size_t kRadix>() {
      inverse_pass<kRadix, false>(data, size / blocks, node * blocks, blocks, ahead);
    });
  }

  template <bool kAdds>
  void forward_squares(u64* data, size_t size, size_t start) const {
    const Lanes lanes(q_);
    const Twiddle factor = Lanes::broadcast_twiddle(factor_);
    const u64 *square = square_twiddles(start), *addend = kAdds ? other_ + start : nullptr;
    for (size_t i = 0; i < size; i += kSquare, square += kSquare - kWidth) {
      Vec x[kWidth];
      for (size_t k = 0; k < kWidth; ++k) x[k] = lanes.load_lazy(data + i + k * kWidth);
      Lanes::transpose(x);
      x[0] = lanes.settle_if_wide(x[0]);
      forward_stages<kWidth>(lanes, x, [&](size_t index) {
        return lanes.load_twiddle(square + (index - 1) * kWidth);
      });
      Lanes::transpose(x);
      for (size_t k = 0; k < kWidth; ++k) {
        if constexpr (kAdds) {
          Vec y = lanes.load(addend + i + k * kWidth);
          lanes.forward_butterfly(x[k], y, factor);
        }
        lanes.store(data + i + k * kWidth, x[k]);
      }
    }
  }

  void inverse_squares(u64* out, size_t size, size_t start) const {
    const Lanes lanes(q_);
    const u64 *square = square_twiddles(start), *in = other_ + start;
    for (size_t i = 0; i < size; i += kSquare, square += kSquare - kWidth) {
      Vec x[kWidth];
      for (size_t k = 0; k < kWidth; ++k) x[k] = lanes.load(in + i + k * kWidth);
      Lanes::transpose(x);
      inverse_stages<kWidth>(lanes, x, [&](size_t index) {
        return lanes.load_twiddle(square + (index - 1) * kWidth);
      });
      settle_sums<kWidth>(lanes, x);
      Lanes::transpose(x);
      for (size_t k = 0; k < kWidth; ++k) lanes.store_lazy(out + i + k * kWidth, x[k]);
    }
  }

  Twiddles twiddles_;
  size_t n_;
  const Modulus& q_;
  // What the squares read beside their twiddles, and its factor: the addend, or the inverse's
  // input.
  const u64* other_ = nullptr;
  u64 factor_[Lanes::kTwiddleWords]{};
};

template <class Lanes>
void forward(u64* out, const u64* in, size_t n, Twiddles twiddles, const Modulus& q) {
  Ntt<Lanes>(twiddles, n, q).template forward<Source::kResidues>(out, in, {});
}

template <class Lanes>
void forward_sums(u64* data, Addend addend, size_t n, Twiddles twiddles, const Modulus& q) {
  Ntt<Lanes>(twiddles, n, q).template forward<Source::kSums>(data, data, addend);
}

template <class Lanes>
void inverse(u64* out, const u64* in, size_t n, Twiddles twiddles, u64 factor, const Modulus& q) {
  Ntt<Lanes>(twiddles, n, q).inverse(out, in, factor);
}

}  // namespace fheformer::simd
