// A key switch's products, written once over a lane type. Each digit is read once for both halves,
// and the sums are permuted on their way out, so nothing in between reaches the memory.
#pragma once

#include "simd/kernels.hpp"

namespace fheformer::simd {

// The count of digits is kCount, or any for 0.
template <class Lanes, size_t kCount, KeyTarget::Form kForm>
void key_products_of(KeyTarget target, KeyTerms terms, RunPermutation permutation, size_t n,
                     const Modulus& q) {
  const typename Lanes::Accumulator accumulator(q, q.bits);
  const size_t count = kCount == 0 ? terms.count : kCount;
  const auto factor = Lanes::load_scalar(terms.factor);
  for (size_t x = 0; x < n; x += 8) {
    const size_t first = permutation.firsts[x / 8];
    const u64* pattern = permutation.patterns[first % 8];
    const size_t place = x / kVectorStep * target.stride + x % kVectorStep;
    for (size_t i = 0; i < count; ++i) {
      __builtin_prefetch(terms.keys[0][i] + terms.ahead + x, 0, 2);
      __builtin_prefetch(terms.digits[i] + terms.ahead + x, 0, 2);
    }
    for (const u64* addend : terms.addends) {
      if (addend != nullptr) __builtin_prefetch(addend + terms.ahead + x, 0, 2);
    }
#pragma GCC unroll 2
    for (size_t k = 0; k < 8; k += Lanes::kWidth) {
      const size_t at = (first & (n - 8)) + (Lanes::kWidth < 8 ? pattern[k] & -Lanes::kWidth : 0);
      typename Lanes::Sum sums[] = {accumulator.zero(), accumulator.zero()};
      for (size_t half = 0; half < 2; ++half) {
        if (terms.addends[half] != nullptr)
          Lanes::multiply_add(sums[half], Lanes::load(terms.addends[half] + at), factor);
      }
      for (size_t i = 0, held = 1; i < count; ++i, ++held) {
        if (kCount == 0 && held == accumulator.capacity()) {
          for (auto& sum : sums) accumulator.fold(sum);
          held = 0;
        }
        const auto digit = Lanes::load(terms.digits[i] + at);
        for (size_t half = 0; half < 2; ++half)
          Lanes::multiply_add(sums[half], digit, Lanes::load(terms.keys[half][i] + at));
      }
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        u64* out = target.out[half] + place + k;
        accumulator.fold(sums[half]);
        const auto value = Lanes::shuffle(accumulator.value(sums[half]), pattern + k);
        if constexpr (kForm == KeyTarget::Form::kAdded) {
          accumulator.add_value(out, value);
        } else {
          accumulator.store_value(out, value);
        }
        if (kForm == KeyTarget::Form::kOperands) Lanes::store_lazy(out, Lanes::load(out));
      }
    }
  }
}

template <class Lanes, KeyTarget::Form kForm>
constexpr auto key_products_for(size_t count) {
  if (count == 1) return key_products_of<Lanes, 1, kForm>;
  return count == 2 ? key_products_of<Lanes, 2, kForm> : key_products_of<Lanes, 0, kForm>;
}

template <class Lanes>
void key_products(const KeyTarget& target, const KeyTerms& terms, RunPermutation permutation,
                  size_t n, const Modulus& q) {
  using enum KeyTarget::Form;
  auto kernel = key_products_for<Lanes, kResidues>(terms.count);
  if (target.form == kAdded) kernel = key_products_for<Lanes, kAdded>(terms.count);
  if (target.form == kOperands && !Lanes::kOperandsAreResidues)
    kernel = key_products_for<Lanes, kOperands>(terms.count);
  kernel(target, terms, permutation, n, q);
}

}  // namespace fheformer::simd
