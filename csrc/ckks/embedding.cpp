#include "ckks/embedding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "ckks/bootstrap.hpp"
#include "ckks/torus.hpp"
#include "ring/primes.hpp"
#include "tfhe/vertical_packing.hpp"

namespace fheformer {
namespace {

size_t index_bits(size_t entries) { return std::bit_width(entries - 1); }
size_t selector_rows(size_t entries) { return index_bits(entries) * 2 * tfhe::kFine.levels; }

float sum_of_squares(std::span<const float> values) {
  constexpr size_t kSums = 16;  // which the compiler keeps in vectors
  float sums[kSums] = {};
  size_t i = 0;
  for (; i + kSums <= values.size(); i += kSums) {
    for (size_t k = 0; k < kSums; ++k) sums[k] += values[i + k] * values[i + k];
  }
  for (; i < values.size(); ++i) sums[0] += values[i] * values[i];
  return std::accumulate(sums, sums + kSums, 0.0F);
}

// In 2^-32 turns, with the arcsine that undoes EvalMod. Its series is right to a float's precision
// up to ten times the bound, far past where a guard speaks.
std::int32_t angle(float sine) {
  constexpr auto kSteps = static_cast<float>(0x1p31 / std::numbers::pi);
  const float x = std::min(1.0F, std::max(-1.0F, sine)), square = x * x;
  return static_cast<std::int32_t>(x * (kSteps + square * (kSteps / 6 + square * kSteps * 0.075F)));
}

// A token's features for a pair of inputs lie in a subring of twice the columns' degree. If TFHE's
// ring is smaller, they are dealt out over several pieces. If it is larger, entries share it.
class Piece {
 public:
  Piece(const EmbeddingTable& table, std::span<const double> gains, size_t columns, size_t degree,
        size_t token, size_t piece)
      : per_poly(std::max<size_t>(degree / (2 * columns), 1)),
        table_(table),
        token_(token),
        row_(table.width),
        gains_(table.width),
        angles_(table.width) {
    const size_t pieces = std::max<size_t>(2 * columns / degree, 1);
    for (size_t input = 0; input < gains.size(); ++input) {
      const auto first = static_cast<size_t>(table.firsts[input]);
      for (size_t column = 0;
           first < table.width && column < std::min(columns, table.width - first); ++column) {
        const size_t place = reverse_bits(column, std::countr_zero(columns)) + input * columns;
        if (place % pieces != piece) continue;
        places_.emplace_back(first + column, place / pieces * per_poly);
        gains_[first + column] = static_cast<float>(1 / gains[input]);
        begin_ = std::min(begin_, first + column);
        end_ = std::max(end_, first + column + 1);
      }
    }
  }

  // `out` is where the entry starts in its polynomial.
  void write(size_t entry, u64* out) {
    const size_t width = table_.width, vocabulary = table_.vocabulary();
    const float *scale = table_.vectors.data(), *shift = scale + width;
    if (entry + 1 == table_.entries()) {
      std::copy_n(shift + width, width, row_.begin());
    } else {
      const float* word = &table_.words[entry % vocabulary * width];
      const float* offset = &table_.offsets[(token_ * table_.types + entry / vocabulary) * width];
      for (size_t i = 0; i < width; ++i) row_[i] = word[i] + offset[i];
      const float factor = normaliser();
      for (size_t i = begin_; i < end_; ++i) row_[i] = row_[i] * factor * scale[i] + shift[i];
    }
    for (size_t i = begin_; i < end_; ++i) angles_[i] = angle(row_[i] * gains_[i]);
    for (const auto& [feature, place] : places_) out[place] = angles_[feature] * tfhe::turn(32);
  }

  const size_t per_poly;

 private:
  float normaliser() const {
    if (!table_.epsilon) return 1;
    const double mean = sum_of_squares(row_) / static_cast<double>(table_.width);
    return static_cast<float>(1 / std::sqrt(mean + *table_.epsilon));
  }

  const EmbeddingTable& table_;
  size_t token_, begin_ = SIZE_MAX, end_ = 0;
  std::vector<std::pair<size_t, size_t>> places_;  // each feature's coefficient
  std::vector<float> row_, gains_;
  std::vector<std::int32_t> angles_;
};

}  // namespace

size_t selector_size(const Parameters& parameters, size_t entries) {
  return tfhe::rows_size(tfhe_parameters(parameters), selector_rows(entries));
}

void write_selectors(const tfhe::Secret& secret, u64 entry, size_t entries, Bytes out) {
  secret.write_selectors(out, tfhe::Bits::of(entry, index_bits(entries)), tfhe::kFine);
}

void EmbeddingTable::validate(size_t period, size_t inputs) const {
  if (width == 0 || words.empty() || words.size() % width != 0 || tokens == 0 || types == 0 ||
      offsets.size() != tokens * types * width || vectors.size() != 3 * width ||
      !std::has_single_bit(rows) || rows < tokens || rows > period || !std::has_single_bit(batch) ||
      batch > period / rows || firsts.size() != inputs) {
    throw std::invalid_argument("the embeddings do not fit each other or the slots");
  }
}

Ciphertext look_up_embeddings(const Evaluator& evaluator, const tfhe::TraceKey& trace,
                              const EmbeddingTable& table, size_t period,
                              std::span<const double> bounds, ConstBytes selectors) {
  const Parameters& parameters = evaluator.parameters();
  const tfhe::Context& small = evaluator.context().tfhe();
  const size_t n = small.degree(), runs = table.rows * table.batch, columns = period / runs,
               entries = table.entries();
  const size_t pieces = std::max<size_t>(2 * columns / n, 1);
  std::vector<double> gains(bounds.begin(), bounds.end());
  for (double& gain : gains) gain = sine_gain(parameters, gain);

  const std::vector<tfhe::Rlwe> found = small.map(runs * pieces, [&](size_t task) {
    const size_t run = task / pieces, token = run / table.batch;
    Piece piece(table, gains, columns, n, token, task % pieces);
    if (token >= table.tokens) {
      tfhe::Rlwe padding(n);
      piece.write(entries - 1, padding.body.data());
      return padding;
    }
    ConstBytes own = selectors.subspan(run * selector_size(parameters, entries));
    const tfhe::Rows rows(small, selector_rows(entries), own);
    tfhe::Index index{tfhe::kFine, {}};
    index.append(rows, index_bits(entries));
    const auto load = [&](size_t poly, tfhe::Rlwe& out) {
      const size_t first = poly * piece.per_poly;
      for (size_t entry = first; entry < std::min(first + piece.per_poly, entries); ++entry)
        piece.write(entry, &out.body[entry - first]);
    };
    return trace.project(tfhe::look_up(small, {entries, piece.per_poly, false, load}, index),
                         n / piece.per_poly);
  });

  const size_t degree = parameters.degree();
  tfhe::Rlwe packet(degree);
  for (size_t task = 0; task < found.size(); ++task) {
    const size_t run = reverse_bits(task / pieces, std::countr_zero(runs));
    const size_t shift = (task % pieces * runs + run) * (parameters.slots() / period);
    for (size_t k = 0; k < n; ++k) {
      const size_t power = shift + k * (degree / n);
      const u64 sign = power < degree ? 1 : -1;
      packet.body[power % degree] += sign * found[task].body[k];
      packet.mask[power % degree] += sign * found[task].mask[k];
    }
  }
  return evaluator.switch_with(kFromTfheKey, from_torus(evaluator.context(), packet), kLowest);
}

}  // namespace fheformer
