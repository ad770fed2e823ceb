// The negacyclic NTT, written once over a lane type (Cooley-Tukey out, Gentleman-Sande back).
//
// It recurses depth first, two stages a pass, so that all but the first passes run in L1. The last
// log2(lanes) stages run across a transposed square of vectors.
//
// A lane type keeps values in its own lazy range between `load` and `store`:
//   forward_butterfly, inverse_butterfly   one stage, within that range
//   settle, settle_if_wide                 shrink a value, where the range needs it
#pragma once

#include "simd/kernels.hpp"

namespace fheformer::simd {

template <class Lanes>
class Ntt {
 public:
  Ntt(Twiddles twiddles, size_t n, const Modulus& q)
      : twiddles_(twiddles), first_leaf_(n / kLeaf), q_(q) {}

  // Makes `forward` add this to its result.
  void set_addend(Addend addend) {
    addend_ = addend.residues;
    Lanes::write_twiddle(addend_factor_, 1, addend.factor, q_);
  }

  // The input is residues, or with kLazy, values as a folded sum leaves them.
  template <bool kLazy>
  void forward(u64* out, const u64* in, size_t n) const {
    if (has_odd_stage(n)) {
      const Lanes lanes(q_);
      const Twiddle w = uniform(1);
      for (size_t i = 0; i < n / 2; i += kWidth) {
        Vec x = load<kLazy>(in + i), y = load<kLazy>(in + n / 2 + i);
        lanes.forward_butterfly(x, y, w);
        lanes.store_lazy(out + i, x);
        lanes.store_lazy(out + n / 2 + i, y);
      }
      for (size_t k = 0; k < 2; ++k) forward_block(out + k * n / 2, n / 2, 2 + k);
    } else {
      forward_pass<kLazy>(out, in, n, 1, 1);
      for (size_t k = 0; k < 4; ++k) forward_block(out + k * n / 4, n / 4, 4 + k);
    }
  }

  void inverse(u64* out, const u64* in, size_t n, u64 factor) const {
    u64 words[Lanes::kTwiddleWords];
    Lanes::write_twiddle(words, 1, factor, q_);
    const Twiddle scale = Lanes::broadcast_twiddle(words);
    const Lanes lanes(q_);
    const size_t parts = has_odd_stage(n) ? 2 : 4, part = n / parts;
    for (size_t k = 0; k < parts; ++k)
      inverse_block(out + k * part, in + k * part, part, parts + k);

    const Twiddle w1 = uniform(1);
    if (parts == 2) {
      for (size_t i = 0; i < part; i += kWidth) {
        Vec x = lanes.load_lazy(out + i), y = lanes.load_lazy(out + part + i);
        lanes.inverse_butterfly(x, y, w1);
        lanes.store_product(out + i, x, scale);
        lanes.store_product(out + part + i, y, scale);
      }
      return;
    }
    const Twiddle w2 = uniform(2), w3 = uniform(3);
    for (size_t i = 0; i < part; i += kWidth) {
      Vec x[4];
      for (size_t k = 0; k < 4; ++k) x[k] = lanes.load_lazy(out + k * part + i);
      inverse_radix4(lanes, x, w1, w2, w3);
      for (size_t k = 0; k < 4; ++k) lanes.store_product(out + k * part + i, x[k], scale);
    }
  }

 private:
  using Vec = typename Lanes::Vec;
  using Twiddle = typename Lanes::Twiddle;
  static constexpr size_t kWidth = Lanes::kWidth;
  static constexpr size_t kLeaf = kWidth * kWidth;
  static constexpr size_t kCached = 2048;  // values that stay in L1 beside their twiddles

  static bool has_odd_stage(size_t n) { return __builtin_ctzll(n / kWidth) % 2 == 1; }

  template <bool kLazy>
  static Vec load(const u64* at) {
    return kLazy ? Lanes::load_lazy(at) : Lanes::load(at);
  }

  Twiddle uniform(size_t index) const {
    return Lanes::broadcast_twiddle(twiddles_.uniform + index * Lanes::kTwiddleWords);
  }

  // The factors of the square that starts `vector` vectors into the tree's row of vectors.
  const u64* square_twiddles(size_t vector) const {
    return twiddles_.per_lane +
           (vector / kWidth - first_leaf_) * (kWidth - 1) * kWidth * Lanes::kTwiddleWords;
  }

  static Twiddle per_lane(const u64* square, size_t index) {
    return Lanes::load_twiddle(square + (index - 1) * kWidth * Lanes::kTwiddleWords);
  }

  static void inverse_radix4(const Lanes& lanes, Vec* x, Twiddle w1, Twiddle w2, Twiddle w3) {
    lanes.inverse_butterfly(x[0], x[1], w2);
    lanes.inverse_butterfly(x[2], x[3], w3);
    lanes.inverse_butterfly(x[0], x[2], w1);
    lanes.inverse_butterfly(x[1], x[3], w1);
  }

  // Two stages over `blocks` consecutive blocks of `size`, the first being tree node `node`.
  template <bool kLazy>
  void forward_pass(u64* out, const u64* in, size_t size, size_t node, size_t blocks) const {
    const Lanes lanes(q_);
    const size_t part = size / 4;
    for (size_t b = 0; b < blocks; ++b, in += size, out += size, ++node) {
      const Twiddle w1 = uniform(node), w2 = uniform(2 * node), w3 = uniform(2 * node + 1);
      for (size_t i = 0; i < part; i += kWidth) {
        Vec x[4];
        for (size_t k = 0; k < 4; ++k) x[k] = load<kLazy>(in + k * part + i);
        // Only x[0] reaches the outputs without passing a multiplication.
        if (kLazy) x[0] = lanes.settle_if_wide(x[0]);
        lanes.forward_butterfly(x[0], x[2], w1);
        lanes.forward_butterfly(x[1], x[3], w1);
        lanes.forward_butterfly(x[0], x[1], w2);
        lanes.forward_butterfly(x[2], x[3], w3);
        for (size_t k = 0; k < 4; ++k) lanes.store_lazy(out + k * part + i, x[k]);
      }
    }
  }

  void inverse_pass(u64* data, size_t size, size_t node, size_t blocks) const {
    const Lanes lanes(q_);
    const size_t part = size / 4;
    for (size_t b = 0; b < blocks; ++b, data += size, ++node) {
      const Twiddle w1 = uniform(node), w2 = uniform(2 * node), w3 = uniform(2 * node + 1);
      for (size_t i = 0; i < part; i += kWidth) {
        Vec x[4];
        for (size_t k = 0; k < 4; ++k) x[k] = lanes.load_lazy(data + k * part + i);
        inverse_radix4(lanes, x, w1, w2, w3);
        x[0] = lanes.settle(x[0]);
        x[1] = lanes.settle_if_wide(x[1]);
        for (size_t k = 0; k < 4; ++k) lanes.store_lazy(data + k * part + i, x[k]);
      }
    }
  }

  void forward_block(u64* data, size_t size, size_t node) const {
    if (size > kCached) {
      forward_pass<true>(data, data, size, node, 1);
      for (size_t k = 0; k < 4; ++k) forward_block(data + k * size / 4, size / 4, 4 * node + k);
      return;
    }
    size_t blocks = 1;
    for (; size / blocks > kWidth; blocks *= 4) {
      forward_pass<true>(data, data, size / blocks, node * blocks, blocks);
    }
    if (addend_ == nullptr) {
      forward_squares<false>(data, size, node * blocks);
    } else {
      forward_squares<true>(data, size, node * blocks);
    }
  }

  void inverse_block(u64* out, const u64* in, size_t size, size_t node) const {
    if (size > kCached) {
      for (size_t k = 0; k < 4; ++k) {
        inverse_block(out + k * size / 4, in + k * size / 4, size / 4, 4 * node + k);
      }
      inverse_pass(out, size, node, 1);
      return;
    }
    inverse_squares(out, in, size, node * (size / kWidth));
    for (size_t blocks = size / kWidth / 4; blocks >= 1; blocks /= 4) {
      inverse_pass(out, size / blocks, node * blocks, blocks);
    }
  }

  template <bool kAdds>
  void forward_squares(u64* data, size_t size, size_t node) const {
    const Lanes lanes(q_);
    const Twiddle factor = Lanes::broadcast_twiddle(addend_factor_);
    const u64* addend = kAdds ? addend_ + (node - first_leaf_ * kWidth) * kWidth : nullptr;
    for (size_t i = 0; i < size; i += kLeaf, node += kWidth) {
      const u64* square = square_twiddles(node);
      Vec x[kWidth];
      for (size_t k = 0; k < kWidth; ++k) x[k] = lanes.load_lazy(data + i + k * kWidth);
      Lanes::transpose(x);
      x[0] = lanes.settle_if_wide(x[0]);
#pragma GCC unroll 4
      for (size_t half = kWidth / 2; half >= 1; half /= 2) {
#pragma GCC unroll 8
        for (size_t k = 0; k < kWidth; ++k) {
          if ((k & half) != 0) continue;
          lanes.forward_butterfly(x[k], x[k + half], per_lane(square, (kWidth + k) / (2 * half)));
        }
      }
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

  void inverse_squares(u64* out, const u64* in, size_t size, size_t node) const {
    const Lanes lanes(q_);
    for (size_t i = 0; i < size; i += kLeaf, node += kWidth) {
      const u64* square = square_twiddles(node);
      Vec x[kWidth];
      for (size_t k = 0; k < kWidth; ++k) x[k] = lanes.load(in + i + k * kWidth);
      Lanes::transpose(x);
#pragma GCC unroll 4
      for (size_t half = 1; half < kWidth; half *= 2) {
#pragma GCC unroll 8
        for (size_t k = 0; k < kWidth; ++k) {
          if ((k & half) != 0) continue;
          lanes.inverse_butterfly(x[k], x[k + half], per_lane(square, (kWidth + k) / (2 * half)));
        }
      }
      x[0] = lanes.settle(x[0]);
      if constexpr (kWidth > 1) x[1] = lanes.settle_if_wide(x[1]);
      Lanes::transpose(x);
      for (size_t k = 0; k < kWidth; ++k) lanes.store_lazy(out + i + k * kWidth, x[k]);
    }
  }

  Twiddles twiddles_;
  size_t first_leaf_;
  const Modulus& q_;
  const u64* addend_ = nullptr;
  u64 addend_factor_[Lanes::kTwiddleWords]{};
};

template <class Lanes>
void forward(u64* out, const u64* in, size_t n, Twiddles twiddles, const Modulus& q) {
  Ntt<Lanes>(twiddles, n, q).template forward<false>(out, in, n);
}

template <class Lanes>
void inverse(u64* out, const u64* in, size_t n, Twiddles twiddles, u64 factor, const Modulus& q) {
  Ntt<Lanes>(twiddles, n, q).inverse(out, in, n, factor);
}

}  // namespace fheformer::simd
