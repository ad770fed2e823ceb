#include "search/fetch_table.hpp"

#include <stdexcept>

namespace fheformer::search {
namespace {

constexpr size_t kWidestCell = 1 << 10;

size_t checked_columns(size_t rows, size_t columns, size_t width) {
  if (rows > FetchTable::kLongestSide || columns > FetchTable::kLongestSide || width > kWidestCell)
    throw std::invalid_argument("a table of cells is too large");
  return columns * width;
}

}  // namespace

FetchTable::FetchTable(const SmallRing& small, size_t rows, size_t columns, size_t width)
    : small_(&small),
      columns_(columns),
      width_(width),
      matrix_(small, rows, checked_columns(rows, columns, width)) {}

std::vector<i64> FetchTable::as_coefficients(ConstBytes bytes) const {
  static_assert(kPlainBits == 12);
  std::vector<i64> coefficients(small_->degree());
  const auto centred = [](int bits) { return (bits ^ 0x800) - 0x800; };
  for (size_t k = 0; k < coefficients.size(); k += 2) {
    const std::uint8_t* three = &bytes[k / 2 * 3];
    coefficients[k] = centred(three[0] | (three[1] & 0xF) << 8);
    coefficients[k + 1] = centred(three[1] >> 4 | three[2] << 4);
  }
  return coefficients;
}

void FetchTable::set_cells(size_t first, ConstBytes cells) {
  const size_t count = cells.size() / cell_bytes(), rows = matrix_.rows(), all = rows * columns_;
  if (cells.size() % cell_bytes() != 0 || first > all || count > all - first)
    throw std::invalid_argument("the cells do not fit the table");
  small_->ring.threads().for_each(count * width_, [&](size_t i) {
    const size_t cell = first + i / width_;
    const ConstBytes part = cells.subspan(i * plain_bytes(), plain_bytes());
    matrix_.set(cell % rows, cell / rows * width_ + i % width_, as_coefficients(part));
  });
}

void FetchTable::fetch(ConstBytes keys, ConstBytes queries, Bytes out) const {
  const size_t count = queries.size() / query_bytes(), each = small_->response_bytes();
  require_size(queries, count * query_bytes());
  require_size(out, count * answer_bytes());
  const Expander expander(*small_, keys);
  const auto selectors = [&](size_t query, size_t side, size_t length) {
    const size_t size = small_->query_bytes();
    const Pair selector = small_->read_query(queries.subspan((2 * query + side) * size, size));
    return expander.expand(selector, expansion_levels(length), length);
  };
  std::vector<std::vector<Pair>> rows(count);
  for (size_t query = 0; query < count; ++query) rows[query] = selectors(query, 0, matrix_.rows());
  rows = matrix_.times(rows);

  ThreadPool& threads = small_->ring.threads();
  PlainMatrix picked(*small_, columns_, width_ * kGrowth);
  for (size_t query = 0; query < count; ++query) {
    threads.for_each(rows[query].size(), [&](size_t i) {
      Blob bytes(each);
      small_->write_response(rows[query][i], bytes);
      for (size_t part = 0; part < kGrowth; ++part) {
        const ConstBytes own = ConstBytes(bytes).subspan(part * plain_bytes(), plain_bytes());
        picked.set(i / width_, i % width_ * kGrowth + part, as_coefficients(own));
      }
    });
    const std::vector<Pair> column = selectors(query, 1, columns_);
    std::vector<Pair> answer = std::move(picked.times({&column, 1})[0]);
    threads.for_each(answer.size(), [&](size_t i) {
      small_->write_response(answer[i], out.subspan(query * answer_bytes() + i * each, each));
    });
  }
}

}  // namespace fheformer::search
