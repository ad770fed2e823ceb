#include "tfhe/rows.hpp"

#include <cstring>
#include <numeric>

#include "rlwe/switching_key.hpp"

namespace fheformer::tfhe {
namespace {

const CounterMode counter_mode = available_counter_modes().front();

// Divides by 1 - X, but for the last bit of the first coefficient.
const u64* running_sums(u64* out, const u64* poly, size_t n) {
  const u64 before = -std::accumulate(poly, poly + n, u64{0}) / 2;
  std::inclusive_scan(poly, poly + n, out, std::plus(), before);
  return out;
}

}  // namespace

void expand_mask(u64* out, size_t words, const AesKey& key, size_t row) {
  counter_mode(out, words, key, 0, row, {}, {});
}

size_t rows_size(const Parameters& parameters, size_t count) {
  return sizeof(Seed) + count * parameters.degree() * kStoredBytes;
}

Rlwe read_row(const Context& context, ConstBytes rows, size_t row) {
  Rlwe x(context.degree());
  expand_mask(x.mask.data(), context.degree(), AesKey(read_seed(rows)), row);
  const std::uint8_t* next = &rows[rows_size(context.parameters, row)];
  for (u64& word : x.body) {
    u64 top = 0;
    std::memcpy(&top, next, kStoredBytes);
    word = top * turn(8 * kStoredBytes);
    next += kStoredBytes;
  }
  return x;
}

Rows::Rows(const Context& context, size_t count)
    : degree_(context.degree()), spectra_(count * 2 * degree_) {}

Rows::Rows(const Context& context, size_t count, ConstBytes& in) : Rows(context, count) {
  const ConstBytes rows = take(in, rows_size(context.parameters, count));
  context.threads().for_each(count,
                             [&](size_t row) { set(context, row, read_row(context, rows, row)); });
}

void Rows::set(const Context& context, size_t row, const Rlwe& x) {
  context.forward_words(at(row), x.body.data());
  context.forward_words(at(row) + degree_, x.mask.data());
}

void add_product(const Context& context, Rlwe& sum, std::initializer_list<const u64*> polys,
                 Gadget gadget, const u64* rows, const u64* upcoming) {
  const size_t n = context.degree();
  thread_local AlignedWords scratch;
  u64* spectra = scratch.reserve((2 * kMostLevels + 1) * n);
  // Each transform fetches one spectrum, and there are never more transforms than those.
  const auto next = [&] {
    return upcoming == nullptr ? nullptr : std::exchange(upcoming, upcoming + n);
  };
  const u64 *digits[2 * kMostLevels], *bodies[2 * kMostLevels], *masks[2 * kMostLevels];
  size_t count = 0;
  for (const u64* poly : polys) {
    if (gadget.differenced) poly = running_sums(spectra + 2 * kMostLevels * n, poly, n);
    for (size_t level = 0; level < gadget.levels; ++level, ++count) {
      context.forward(spectra + count * n, poly, gadget.digit(level), next());
      digits[count] = spectra + count * n;
      bodies[count] = rows + 2 * count * n;
      masks[count] = bodies[count] + n;
    }
  }
  context.add_inverse(sum.body.data(), {digits, bodies, count}, next());
  context.add_inverse(sum.mask.data(), {digits, masks, count}, next());
}

void rotate_if(const Context& context, Rlwe& x, size_t power, Gadget gadget, const u64* selector,
               const u64* upcoming) {
  const size_t n = context.degree();
  thread_local AlignedWords scratch;
  u64* change = scratch.reserve(2 * n);
  context.kernels().rotated_difference(change, x.body.data(), power % (2 * n), n);
  context.kernels().rotated_difference(change + n, x.mask.data(), power % (2 * n), n);
  add_product(context, x, {change, change + n}, gadget, selector, upcoming);
}

}  // namespace fheformer::tfhe
