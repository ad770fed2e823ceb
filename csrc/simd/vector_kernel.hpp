// Element-wise kernels and sums of products, written once over a lane type.
//
// Products pile up unreduced in a `Lanes::Sum`. `Lanes::Accumulator` says how many fit (`capacity`)
// and folds a full sum back to about one residue.
#pragma once

#include "simd/key_kernel.hpp"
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

[[gnu::always_inline]] inline size_t place(const ScaledTerms& terms, size_t x) {
  return terms.offset + x / kVectorStep * terms.stride + x % kVectorStep;
}

template <class Lanes, bool kOperands, bool kLazy = false>
void combine(u64* out, ScaledTerms terms, size_t n, const Modulus& q) {
  const auto add_term = [terms](auto* sums, size_t i, size_t x) {
    const u64* vector = terms.vectors[i] + place(terms, x);
    const auto spread = Lanes::broadcast_lazy(terms.scalars + i);
    const auto scalar = kOperands ? spread : Lanes::from_residue(spread);
    for (size_t k = 0; k < kSums; ++k) {
      const u64* at = vector + k * Lanes::kWidth;
      Lanes::multiply_add(sums[k], kOperands ? Lanes::load_lazy(at) : Lanes::load(at), scalar);
    }
  };
  accumulate<Lanes, kLazy>(out, terms.count, terms.vector_bits, n, q, add_term);
}

// The targets share the fetching, so that the memory works while each of them computes.
[[gnu::always_inline]] inline void fetch_share(const ScaledTerms& terms, size_t x, size_t n,
                                               size_t target, size_t targets) {
  constexpr size_t kAhead = 2 * kVectorStep;
  if (terms.stride != kVectorStep || x + kAhead >= n) return;
  for (size_t i = target; i < terms.count; i += targets) {
    for (size_t word = 0; word < kVectorStep; word += 8)
      __builtin_prefetch(terms.vectors[i] + terms.offset + x + kAhead + word);
  }
}

template <class Lanes, bool kLazy>
void combine_each(const SumTarget* targets, size_t count, ScaledTerms terms, size_t n) {
  for (size_t x = 0; x < n; x += kVectorStep) {
    for (size_t t = 0; t < count; ++t) {
      fetch_share(terms, x, n, t, count);
      combine<Lanes, true, kLazy>(
          targets[t].out + x,
          {terms.vectors, targets[t].scalars, terms.count, terms.vector_bits, place(terms, x)},
          kVectorStep, *targets[t].q);
    }
  }
}

template <class Lanes>
void to_operands(u64* out, const u64* in, size_t n, size_t stride) {
  if (Lanes::kOperandsAreResidues && out == in && stride == kVectorStep) return;
  for (size_t x = 0; x < n; x += kVectorStep, out += stride) {
    for (size_t k = 0; k < kVectorStep; k += Lanes::kWidth)
      Lanes::store_lazy(out + k, Lanes::load(in + x + k));
  }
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
          combine_each<Lanes, false>,
          combine_each<Lanes, true>,
          forward_sums<Lanes>,
          key_products<Lanes>,
          rounded_sum<Lanes>};
}

}  // namespace fheformer::simd
