// The narrow interface through which everything above reaches residues.
//
// Residues enter and leave in [0, q), so every kernel set gives identical bits. The one exception
// is "operand form", a set's private spelling of a residue (a double, for the FMA set) that saves
// converting a value which is read many times. Lengths are multiples of kVectorStep.
#pragma once

#include <string>
#include <vector>

#include "simd/modulus.hpp"

namespace fheformer {

inline constexpr size_t kVectorStep = 32;

// Powers of a root of unity in bit-reversed order, spelled by `KernelSet::write_twiddle`.
struct Twiddles {
  const u64* uniform;   // entry i, for i < n / lanes: one factor for a whole vector
  const u64* per_lane;  // for each square of lanes x lanes values: lanes - 1 vectors of factors
};

// Sum over i < count of left[i][x] * right[i][x].
struct VectorTerms {
  const u64* const* left;
  const u64* const* right;
  size_t count;
};

// Sum over i < count of scalars[i] * vectors[i][offset + x]. Scalars are below q, and the
// vectors' entries below 2^vector_bits.
struct ScaledTerms {
  const u64* const* vectors;
  const u64* scalars;
  size_t count;
  int vector_bits;
  size_t offset = 0;
};

// factor * residues[x], or nothing if `residues` is null.
struct Addend {
  const u64* residues = nullptr;
  u64 factor = 1;
};

struct KernelSet {
  const char* name;
  size_t lanes;
  size_t twiddle_words;
  // Writes word k of the factor to out[k * stride].
  void (*write_twiddle)(u64* out, size_t stride, u64 factor, const Modulus& q);

  // Negacyclic NTT to bit-reversed order, and back times `factor` (which includes 1/n).
  // n >= 4 * lanes^2, or n = 2 with one lane; out may equal in.
  void (*forward)(u64* out, const u64* in, size_t n, Twiddles twiddles, const Modulus& q);
  void (*inverse)(u64* out, const u64* in, size_t n, Twiddles twiddles, u64 factor,
                  const Modulus& q);

  // In all of these, out may equal an input.
  void (*add)(u64* out, const u64* a, const u64* b, size_t n, const Modulus& q);
  void (*subtract)(u64* out, const u64* a, const u64* b, size_t n, const Modulus& q);
  void (*dot)(u64* out, VectorTerms terms, size_t n, const Modulus& q);
  void (*combine)(u64* out, ScaledTerms terms, size_t n, const Modulus& q);

  void (*to_operands)(u64* out, const u64* in, size_t n);
  // As `combine`, with vectors and scalars in operand form.
  void (*combine_operands)(u64* out, ScaledTerms terms, size_t n, const Modulus& q);
  // The forward NTT of `combine_operands`, plus the addend, with no reduction between the steps.
  // Here out must differ from every input.
  void (*forward_combination)(u64* out, ScaledTerms terms, Addend addend, size_t n,
                              Twiddles twiddles, const Modulus& q);
  // round(sum of weights[i] * vectors[i][x]), with vectors and result in operand form.
  void (*rounded_sum)(u64* out, const u64* const* vectors, const double* weights, size_t count,
                      size_t n);
};

const KernelSet& portable_kernels();
const KernelSet& avx2_kernels();
const KernelSet& avx512_ifma_kernels();

// The sets that this build and this CPU can run, fastest first.
std::vector<const KernelSet*> available_kernels();

// The named set, or the fastest for an empty name. Throws if this CPU cannot run it.
const KernelSet& select_kernels(const std::string& name);

}  // namespace fheformer
