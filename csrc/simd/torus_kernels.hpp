// TFHE's arithmetic: polynomials of words modulo 2^64, multiplied through a floating-point FFT.
//
// A spectrum is as many words as its polynomial, in an order that is the kernel set's own. Every
// set rounds alike, so the polynomials that come back have identical bits.
#pragma once

#include "simd/modulus.hpp"

namespace fheformer {

// scale * (((word + offset) >> shift) mod 2^bits - 2^(bits - 1)), for at most 52 bits and a scale
// that is a power of two.
struct Digit {
  u64 offset;
  int shift, bits;
  double scale;
};

// Node 1 is X^(N / 2) - i, and node k splits into nodes 2k and 2k + 1 by its twiddle.
struct FftTables {
  size_t degree;          // twice a power of four, from 512 on
  const double* uniform;  // real and imaginary part, by node
  // For each square of lanes x lanes points, the lanes - 1 twiddles that follow its transposition.
  const double* per_lane;
};

// Sum over i < count of left[i] * right[i].
struct SpectrumTerms {
  const u64* const* left;
  const u64* const* right;
  size_t count;
};

inline constexpr size_t kSwitchDigits = 4;

// `upcoming` is null, or a spectrum that is needed soon, and is fetched from memory meanwhile.
struct TorusKernels {
  size_t lanes;
  void (*forward)(u64* spectrum, const u64* poly, Digit digit, FftTables tables,
                  const u64* upcoming);
  // Adds degree / 2 times the terms' polynomial, read in turns and kept to 51 bits.
  void (*add_inverse)(u64* poly, SpectrumTerms terms, u64* scratch, FftTables tables,
                      const u64* upcoming);
  void (*sum_products)(u64* spectrum, SpectrumTerms terms, size_t degree);
  // (X^power - 1) * in, for a power under twice the degree. `out` must differ from `in`.
  void (*rotated_difference)(u64* out, const u64* in, size_t power, size_t degree);
  // Adds kSwitchDigits rows times their factors, modulo 2^32 in each half of a word. `words` is a
  // multiple of 8.
  void (*add_scaled_rows)(u64* sum, const u64* rows, const std::uint32_t* factors, size_t words);
};

}  // namespace fheformer
