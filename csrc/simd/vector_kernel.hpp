// Element-wise kernels and sums of products, written once over a lane type.
//
// Products pile up unreduced in a `Lanes::Sum`. `Lanes::Accumulator` says how many fit (`capacity`)
// and folds a full sum back to about one residue.
#pragma once

#include "simd/kernels.hpp"
#include "simd/ntt_kernel.hpp"

namespace fheformer::simd {

// Independent sums in flight, to hide the latency of each one's chain.
inline constexpr size_t kSums = 4;

template <class Lanes, bool kLazy, class AddTerm>
void accumulate(u64* out, size_t count, int operand_bits, size_t n, const Modulus& q,
                AddTerm add_term) {
  typename Lanes::Accumulator accumulator(q, operand_bits);
  const size_t capacity = accumulator.capacity();
  for (size_t x = 0; x < n; x += kSums * Lanes::kWidth) {
    typename Lanes::Sum sums[kSums];
    for (auto& sum : sums) sum = accumulator.zero();
    size_t i = 0;
    do {
      const size_t end = count - i < capacity ? count : i + capacity;
#pragma GCC unroll 2
      for (; i < end; ++i) add_term(sums, i, x);
      // Keeps the fold's constants in memory. In registers they push a sum out of the loop above.
      __asm__("" : : "r"(&accumulator) : "memory");
      for (auto& sum : sums) accumulator.fold(sum);
    } while (i < count);
    for (size_t k = 0; k < kSums; ++k) {
      if constexpr (kLazy) {
        Lanes::store_lazy(out + x + k * Lanes::kWidth, accumulator.value(sums[k]));
      } else {
        accumulator.store(out + x + k * Lanes::kWidth, sums[k]);
      }
    }
  }
}

template <class Lanes>
void dot(u64* out, VectorTerms terms, size_t n, const Modulus& q) {
  accumulate<Lanes, false>(out, terms.count, q.bits, n, q, [terms](auto* sums, size_t i, size_t x) {
    const u64 *left = terms.left[i] + x, *right = terms.right[i] + x;
    for (size_t k = 0; k < kSums; ++k) {
      Lanes::multiply_add(sums[k], Lanes::load(left + k * Lanes::kWidth),
                          Lanes::load(right + k * Lanes::kWidth));
    }
  });
}

template <class Lanes, bool kOperands, bool kLazy = false>
void combine(u64* out, ScaledTerms terms, size_t n, const Modulus& q) {
  const auto add_term = [terms](auto* sums, size_t i, size_t x) {
    const u64* vector = terms.vectors[i] + terms.offset + x;
    const auto spread = Lanes::broadcast_lazy(terms.scalars + i);
    const auto scalar = kOperands ? spread : Lanes::from_residue(spread);
    for (size_t k = 0; k < kSums; ++k) {
      const u64* at = vector + k * Lanes::kWidth;
      Lanes::multiply_add(sums[k], kOperands ? Lanes::load_lazy(at) : Lanes::load(at), scalar);
    }
  };
  accumulate<Lanes, kLazy>(out, terms.count, terms.vector_bits, n, q, add_term);
}

template <class Lanes>
void forward_combination(u64* out, ScaledTerms terms, Addend addend, size_t n, Twiddles twiddles,
                         const Modulus& q) {
  combine<Lanes, true, true>(out, terms, n, q);
  Ntt<Lanes> ntt(twiddles, n, q);
  ntt.set_addend(addend);
  ntt.template forward<true>(out, out, n);
}

template <class Lanes>
void to_operands(u64* out, const u64* in, size_t n) {
  for (size_t x = 0; x < n; x += Lanes::kWidth) Lanes::store_lazy(out + x, Lanes::load(in + x));
}

// Separate multiplications and additions in a fixed order, so that every set rounds alike.
template <class Lanes>
void rounded_sum(u64* out, const u64* const* vectors, const double* weights, size_t count,
                 size_t n) {
  for (size_t x = 0; x < n; x += Lanes::kWidth) {
    auto sum = Lanes::to_real(Lanes::load_lazy(vectors[0] + x)) * weights[0];
    for (size_t i = 1; i < count; ++i) {
      sum += Lanes::to_real(Lanes::load_lazy(vectors[i] + x)) * weights[i];
    }
    Lanes::store_lazy(out + x, Lanes::from_real((sum + 0x1p52) - 0x1p52));
  }
}

// These two vectorise as they stand, for whichever instructions the including file is built with.
template <class Lanes>
void add(u64* out, const u64* a, const u64* b, size_t n, const Modulus& q) {
  const u64 prime = q.value;
  for (size_t x = 0; x < n; ++x) {
    const u64 less = a[x] + b[x] - prime;
    out[x] = less + (prime & (0 - (less >> 63)));
  }
}

template <class Lanes>
void subtract(u64* out, const u64* a, const u64* b, size_t n, const Modulus& q) {
  const u64 prime = q.value;
  for (size_t x = 0; x < n; ++x) {
    const u64 difference = a[x] - b[x];
    out[x] = difference + (prime & (0 - (difference >> 63)));
  }
}

template <class Lanes>
constexpr KernelSet make_kernel_set(const char* name) {
  return {name,
          Lanes::kWidth,
          Lanes::kTwiddleWords,
          Lanes::write_twiddle,
          forward<Lanes>,
          inverse<Lanes>,
          add<Lanes>,
          subtract<Lanes>,
          dot<Lanes>,
          combine<Lanes, false>,
          to_operands<Lanes>,
          combine<Lanes, true>,
          forward_combination<Lanes>,
          rounded_sum<Lanes>};
}

}  // namespace fheformer::simd
