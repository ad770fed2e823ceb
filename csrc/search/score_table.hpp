// Every document's inner product with an encrypted vector. Entry (j, b) has feature j of the
// documents of block b, one in each coefficient, so a response has no coefficient to spare.
#pragma once

#include "search/expansion.hpp"
#include "search/plain_matrix.hpp"

namespace fheformer::search {

class ScoreTable {
 public:
  ScoreTable(const SmallRing& small, size_t features, size_t blocks)
      : small_(&small), matrix_(small, features, blocks) {}

  size_t features() const { return matrix_.rows(); }
  size_t response_bytes() const { return matrix_.columns() * small_->response_bytes(); }

  // `vectors` has a row of features for each of up to `degree` documents.
  void set_block(size_t block, std::span<const std::int16_t> vectors);

  // The query has the vector in its first coefficients.
  void score(ConstBytes keys, ConstBytes query, Bytes out) const;
  // The vector is the first `periods[i]` coefficients of each output's subring, end to end.
  void score_outputs(ConstBytes keys, std::span<const ConstBytes> outputs,
                     std::span<const size_t> periods, Bytes out) const;

 private:
  void write(const std::vector<Pair>& constants, Bytes out) const;

  const SmallRing* small_;
  PlainMatrix matrix_;
};

}  // namespace fheformer::search
