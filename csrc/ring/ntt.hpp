// The negacyclic NTT of one size for one prime: its twiddle tables and the kernels that read them.
#pragma once

#include "ring/aligned.hpp"
#include "simd/kernels.hpp"

namespace fheformer {

// Output p is the polynomial's value at root^(2 * reverse_bits(p) + 1).
class Ntt {
 public:
  // `root` is a root of X^size + 1, for a power of two `size` of 2 or more.
  Ntt(const KernelSet& kernels, const Modulus& q, size_t size, u64 root);

  void forward(u64* out, const u64* in) const;
  // For a size of 4 * lanes^2 or more; see KernelSet::forward_sums.
  void forward_sums(u64* data, Addend addend) const;
  void inverse(u64* out, const u64* in, u64 factor = 1) const;

 private:
  AlignedWords make_table(u64 root) const;
  Twiddles twiddles(const AlignedWords& table) const;

  const KernelSet* kernels_;
  Modulus q_;
  size_t size_;
  u64 size_inverse_;
  AlignedWords forward_, inverse_;
};

}  // namespace fheformer
