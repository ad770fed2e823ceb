// Private information retrieval in two dimensions, as in SealPIR. The cells lie in a grid. One
// selector picks a row, and the bytes of that row's ciphertexts are the cells of a second table,
// from which another selector picks a column.
#pragma once

#include "search/expansion.hpp"
#include "search/plain_matrix.hpp"

namespace fheformer::search {

class FetchTable {
 public:
  // A coefficient holds this many bits of a cell, as a signed number.
  static constexpr int kPlainBits = 12;
  // With this many rows and the largest entries, noise stays 11 deviations from a wrong bit.
  static constexpr size_t kLongestSide = 1024;

  // A cell is `width` polynomials. Cell i lies in row i % rows and column i / rows.
  FetchTable(const SmallRing& small, size_t rows, size_t columns, size_t width);

  size_t cell_bytes() const { return width_ * plain_bytes(); }
  size_t query_bytes() const { return 2 * small_->query_bytes(); }
  size_t answer_bytes() const { return width_ * kGrowth * small_->response_bytes(); }

  void set_cells(size_t first, ConstBytes cells);

  // Each query is the row's selector and then the column's, and has one answer in `out`.
  void fetch(ConstBytes keys, ConstBytes queries, Bytes out) const;

 private:
  static constexpr size_t kGrowth = 2 * SmallRing::kResponseBits / kPlainBits;

  size_t plain_bytes() const { return small_->degree() * kPlainBits / 8; }
  std::vector<i64> as_coefficients(ConstBytes bytes) const;

  const SmallRing* small_;
  size_t columns_, width_;
  PlainMatrix matrix_;
};

}  // namespace fheformer::search
