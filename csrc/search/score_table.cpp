#include "search/score_table.hpp"

#include <algorithm>
#include <stdexcept>

namespace fheformer::search {

void ScoreTable::set_block(size_t block, std::span<const std::int16_t> vectors) {
  const size_t count = vectors.size() / features();
  if (block >= matrix_.columns() || vectors.size() % features() != 0 || count > small_->degree())
    throw std::invalid_argument("a block of vectors does not fit the table");
  small_->ring.threads().for_each(features(), [&](size_t feature) {
    std::vector<i64> coefficients(small_->degree());
    for (size_t i = 0; i < count; ++i) coefficients[i] = vectors[i * features() + feature];
    matrix_.set(feature, block, coefficients);
  });
}

void ScoreTable::score(ConstBytes keys, ConstBytes query, Bytes out) const {
  const Expander expander(*small_, keys);
  write(expander.expand(small_->read_query(query), expansion_levels(features()), features()), out);
}

void ScoreTable::score_outputs(ConstBytes keys, std::span<const ConstBytes> outputs,
                               std::span<const size_t> periods, Bytes out) const {
  const Expander expander(*small_, keys);
  const size_t degree = small_->degree();
  std::vector<Pair> constants;
  for (size_t i = 0; i < std::min(outputs.size(), periods.size()); ++i) {
    const Pair output = small_->read_output(outputs[i], 2 * periods[i]);
    // Every level runs, since the coefficients that the response left out decrypt to noise.
    const size_t stride = degree / (2 * periods[i]);
    for (Pair& constant : expander.expand(output, expansion_levels(degree), periods[i], stride))
      constants.push_back(std::move(constant));
  }
  if (constants.size() != features())
    throw std::invalid_argument("the model's outputs do not fit the table");
  write(constants, out);
}

void ScoreTable::write(const std::vector<Pair>& constants, Bytes out) const {
  require_size(out, response_bytes());
  std::vector<Pair> sums = std::move(matrix_.times({&constants, 1})[0]);
  const size_t each = small_->response_bytes();
  small_->ring.threads().for_each(sums.size(), [&](size_t block) {
    small_->write_response(sums[block], out.subspan(block * each, each));
  });
}

}  // namespace fheformer::search
