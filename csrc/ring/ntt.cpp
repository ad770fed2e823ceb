#include "ring/ntt.hpp"

#include <bit>
#include <vector>

#include "ring/primes.hpp"

namespace fheformer {

Ntt::Ntt(const KernelSet& kernels, const Modulus& q, size_t size, u64 root)
    : kernels_(size >= 4 * kernels.lanes * kernels.lanes ? &kernels : &portable_kernels()),
      q_(q),
      size_(size),
      size_inverse_(q.invert(size)),
      forward_(make_table(root)),
      inverse_(make_table(q.invert(root))) {}

void Ntt::forward(u64* out, const u64* in) const {
  kernels_->forward(out, in, size_, twiddles(forward_), q_);
}

void Ntt::forward_sums(u64* data, Addend addend) const {
  kernels_->forward_sums(data, addend, size_, twiddles(forward_), q_);
}

void Ntt::inverse(u64* out, const u64* in, u64 factor) const {
  kernels_->inverse(out, in, size_, twiddles(inverse_), q_.multiply(factor, size_inverse_), q_);
}

Twiddles Ntt::twiddles(const AlignedWords& table) const {
  return {table.data(), table.data() + size_ / kernels_->lanes * kernels_->twiddle_words};
}

AlignedWords Ntt::make_table(u64 root) const {
  const size_t lanes = kernels_->lanes, words = kernels_->twiddle_words, vectors = size_ / lanes;
  const int bits = std::countr_zero(size_);
  std::vector<u64> tree(size_);
  u64 power = 1;
  for (size_t i = 0; i < size_; ++i, power = q_.multiply(power, root)) {
    tree[reverse_bits(i, bits)] = power;
  }

  AlignedWords table(vectors * (words + lanes - 1) + kVectorStep);
  u64* out = table.data();
  for (size_t node = 0; node < vectors; ++node, out += words) {
    kernels_->write_twiddle(out, tree[node], q_);
  }
  std::vector<u64> factor(words);
  // Each lane of a transposed square continues the tree below its own node.
  for (size_t first = vectors; first < 2 * vectors; first += lanes) {
    for (size_t index = 1; index < lanes; ++index) {
      const size_t row = std::bit_floor(index);
      for (size_t lane = 0; lane < lanes; ++lane) {
        kernels_->write_twiddle(factor.data(), tree[(first + lane) * row + index - row], q_);
        *out++ = factor.back();
      }
    }
  }
  return table;
}

}  // namespace fheformer
