// The uniform half of a key or ciphertext, expanded from a public seed wherever it is needed.
#pragma once

#include "simd/aes.hpp"

namespace fheformer {

class UniformPoly {
 public:
  // `index` tells apart the polynomials that share a seed.
  UniformPoly(const Seed& seed, size_t index) : key_(seed), index_(index) {}

  // The upper half of every AES block of a first attempt.
  static u64 stream(u64 index, size_t prime) { return index << 16 | prime; }

  // Residues start ... start + n - 1 of the limb for `prime`; both are multiples of 32.
  // Each depends on its position alone, so any part can be made in any order.
  void fill(u64* out, size_t start, size_t n, size_t prime, const Modulus& q,
            Upcoming upcoming = {}) const;

 private:
  AesKey key_;
  u64 index_;
};

}  // namespace fheformer
