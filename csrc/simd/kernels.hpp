// The narrow interface through which everything above reaches residues.
//
// Residues enter and leave in [0, q), so every kernel set gives identical bits. The one exception
// is "operand form", a set's private spelling of a residue (a double, for the FMA set) that saves
// converting a value which is read many times. Lengths are multiples of kVectorStep.
#pragma once

#include <string>
#include <vector>

#include "simd/torus_kernels.hpp"

namespace fheformer {

inline constexpr size_t kVectorStep = 32;

// Powers of a root of unity in bit-reversed order, spelled by `KernelSet::write_twiddle`.
struct Twiddles {
  const u64* uniform;  // entry i, for i < n / lanes: one factor for a whole vector
  // For each square of lanes x lanes values, lanes - 1 vectors: only the last word of each factor.
  const u64* per_lane;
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
  size_t stride = kVectorStep;  // in the vectors, from one kVectorStep of x to the next
};

// factor * residues[x], or nothing if `residues` is null.
struct Addend {
  const u64* residues = nullptr;
  u64 factor = 1;
};

// One of several sums over the same vectors. Its scalars are in operand form.
struct SumTarget {
  u64* out;
  const u64* scalars;
  const Modulus* q;
};

// Maps each aligned run of eight values onto another. Run r comes from the one that holds
// firsts[r], in the order patterns[firsts[r] % 8], which keeps aligned pairs and fours together.
struct RunPermutation {
  const std::uint32_t* firsts;
  const u64 (*patterns)[8];
};

// For each half h, factor * addends[h] plus the sum over i < count of digits[i] * keys[h][i].
struct KeyTerms {
  const u64* const* digits;
  const u64* const* keys[2];
  size_t count;
  const u64* addends[2];  // either may be null
  u64 factor;
  i64 ahead = 0;  // from these digits, addends and keys of half 0 to those that are read next
};

// Where both halves of such a sum go, and how.
struct KeyTarget {
  enum class Form : std::uint8_t { kResidues, kAdded, kOperands };
  u64* out[2];
  Form form = Form::kResidues;  // kAdded adds to the residues that are there
  size_t stride = kVectorStep;  // from one kVectorStep of the output to the next
};

struct KernelSet {
  const char* name;
  size_t lanes;
  size_t twiddle_words;
  void (*write_twiddle)(u64* out, u64 factor, const Modulus& q);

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

  // `stride` is from one kVectorStep of the output to the next.
  void (*to_operands)(u64* out, const u64* in, size_t n, size_t stride);
  // As `combine` for each target, in operand form and in one pass over the vectors. No output may
  // equal an input. `combine_each` leaves residues, and `sum_each` what only `forward_sums` reads.
  void (*combine_each)(const SumTarget* targets, size_t count, ScaledTerms terms, size_t n);
  void (*sum_each)(const SumTarget* targets, size_t count, ScaledTerms terms, size_t n);
  // The forward NTT of such sums in place, plus the addend.
  void (*forward_sums)(u64* data, Addend addend, size_t n, Twiddles twiddles, const Modulus& q);
  // Permutes the sums as it writes them. It reads the firsts modulo n, a power of two. Here too,
  // no output may equal an input.
  void (*key_products)(const KeyTarget& target, const KeyTerms& terms, RunPermutation permutation,
                       size_t n, const Modulus& q);
  // round(sum of weights[i] * vectors[i][x]), with vectors and result in operand form.
  void (*rounded_sum)(u64* out, const u64* const* vectors, const double* weights, size_t count,
                      size_t n);

  TorusKernels torus = {};
};

const KernelSet& portable_kernels();
const KernelSet& neon_kernels();
const KernelSet& avx2_kernels();
const KernelSet& avx512_ifma_kernels();

// The sets that this build and this CPU can run, fastest first.
std::vector<const KernelSet*> available_kernels();

// The named set, or the fastest for an empty name. Throws if this CPU cannot run it.
const KernelSet& select_kernels(const std::string& name);

}  // namespace fheformer
