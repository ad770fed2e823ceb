#include "search/plain_matrix.hpp"

#include <algorithm>
#include <stdexcept>

namespace fheformer::search {
namespace {

constexpr size_t kMostWords = size_t{1} << 40;

size_t word_count(size_t rows, size_t columns, size_t degree) {
  if (rows == 0 || columns == 0 || columns > kMostWords / degree / rows)
    throw std::invalid_argument("a matrix is empty, or too large");
  return rows * columns * degree;
}

}  // namespace

PlainMatrix::PlainMatrix(const SmallRing& small, size_t rows, size_t columns)
    : small_(&small),
      rows_(rows),
      columns_(columns),
      words_(word_count(rows, columns, small.degree())) {}

void PlainMatrix::set(size_t row, size_t column, const std::vector<i64>& coefficients) {
  const size_t degree = small_->degree();
  const Limb residues = small_->ring.limb();
  small_->ring.to_residues(residues.get(), coefficients.data(), degree, 1 << 15, 0);
  for (size_t start = 0; start < degree; start += kVectorStep)
    std::copy_n(residues.get() + start, kVectorStep, run(start, column) + row * kVectorStep);
}

std::vector<std::vector<Pair>> PlainMatrix::times(std::span<const std::vector<Pair>> lists) const {
  const Ring& ring = small_->ring;
  std::vector<std::vector<Pair>> sums(lists.size());
  for (std::vector<Pair>& own : sums) {
    for (size_t column = 0; column < columns_; ++column) own.push_back(small_->allocate());
  }
  const size_t halves = 2 * lists.size();
  ring.threads().for_each(ring.degree() / kVectorStep, [&](size_t task) {
    const size_t start = task * kVectorStep;
    LineVector<u64> weights(halves * rows_ * kVectorStep);
    std::vector<const u64*> left(halves * rows_), right(rows_);
    for (size_t i = 0; i < left.size(); ++i) {
      const Poly& half = lists[i / rows_ / 2][i % rows_][i / rows_ % 2];
      left[i] = std::copy_n(half[0] + start, kVectorStep, &weights[i * kVectorStep]) - kVectorStep;
    }
    for (size_t column = 0; column < columns_; ++column) {
      for (size_t row = 0; row < rows_; ++row) right[row] = run(start, column) + row * kVectorStep;
      for (size_t half = 0; half < halves; ++half) {
        u64* out = sums[half / 2][column][half % 2][0] + start;
        const VectorTerms terms{&left[half * rows_], right.data(), rows_};
        ring.kernels().dot(out, terms, kVectorStep, small_->modulus());
      }
    }
  });
  return sums;
}

}  // namespace fheformer::search
