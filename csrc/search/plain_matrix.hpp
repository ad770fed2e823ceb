// A server's polynomials, which encrypted constants weigh and sum. Both the scores and a private
// fetch are this product, and it reads every entry whatever the constants are.
#pragma once

#include "search/small_ring.hpp"

namespace fheformer::search {

class PlainMatrix {
 public:
  // Every entry starts as zero.
  PlainMatrix(const SmallRing& small, size_t rows, size_t columns);

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }

  // `coefficients` are under 2^15 in size. Threads may set different entries at once.
  void set(size_t row, size_t column, const std::vector<i64>& coefficients);

  // For each list of `rows` ciphertexts, and each column: the sum of ciphertext r times entry r.
  // The lists share one pass over the entries.
  std::vector<std::vector<Pair>> times(std::span<const std::vector<Pair>> lists) const;

 private:
  // The entries lie by run of residues, then by column and by row, as the product reads them.
  u64* run(size_t start, size_t column) const {
    return words_.data() + (start * columns_ + column * kVectorStep) * rows_;
  }

  const SmallRing* small_;
  size_t rows_, columns_;
  AlignedWords words_;
};

}  // namespace fheformer::search
