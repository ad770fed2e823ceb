// Between slots and polynomial coefficients (Cheon, Kim, Kim and Song, Asiacrypt 2017).
//
// Slots that repeat with period p are a polynomial in X^(N / 2p), so only 2p coefficients are kept.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "ring/ring.hpp"

namespace fheformer {

using Complex = std::complex<double>;
using Slots = std::vector<Complex>;

// Written out, since std::complex's product checks for infinities through a library call.
inline Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

struct Plaintext {
  // Coefficient k is coefficients[k] * 2^shift, which lets a scale pass 2^62.
  std::vector<i64> coefficients;
  int shift = 0;
  u64 bound = 0;  // on the size of coefficients[k]

  // The subring's NTT modulo `prime`: coefficients.size() residues, each standing for a run.
  void to_runs(u64* out, const Ring& ring, size_t prime) const;
};

// Writes positions start ... start + length - 1 of a limb in which each of `runs` repeats
// `run_length` times.
void expand_runs(u64* out, const u64* runs, size_t run_length, size_t start, size_t length);

class Encoder {
 public:
  explicit Encoder(size_t slots);

  // `values` is one period: a power of two up to the slot count. Throws if one is not finite.
  Plaintext encode(const Slots& values, double scale) const;
  // `coefficients` are the subring's 2p, already divided by the scale.
  Slots decode(std::span<const double> coefficients) const;

  // The factor for position j < half in the FFT stage whose butterflies span `half`.
  Complex twiddle(size_t half, size_t j) const { return {cosines_[half + j], sines_[half + j]}; }

 private:
  std::vector<double> cosines_, sines_;
  std::vector<std::uint32_t> reversed_;  // each index, in the bits of the slot count
};

}  // namespace fheformer
