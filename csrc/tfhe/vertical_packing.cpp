#include "tfhe/vertical_packing.hpp"

#include <algorithm>
#include <bit>

namespace fheformer::tfhe {
namespace {

// Depth first, so that one sample for each height is all the memory that it takes.
class Tree {
 public:
  Tree(const Context& context, const PackedTable& table, Gadget gadget,
       std::span<const u64* const> selectors)
      : context_(context),
        table_(table),
        gadget_(gadget),
        selectors_(selectors),
        seconds_(selectors.size(), Rlwe(context.degree())) {}

  // Among 2^height polynomials from `first` on.
  void select(Rlwe& out, size_t first, size_t height) {
    if (height-- == 0) {
      std::ranges::fill(out.body, 0);
      std::ranges::fill(out.mask, 0);
      table_.load(first, out);
      return;
    }
    select(out, first, height);
    const size_t middle = first + (size_t{1} << height);
    if (middle * table_.per_poly >= table_.entries) return;
    Rlwe& change = seconds_[height];
    select(change, middle, height);
    for (size_t i = 0; i < out.body.size(); ++i) change.body[i] -= out.body[i];
    if (height == 0 && !table_.encrypted) {
      add_product(context_, out, {change.body.data()}, gadget_, selectors_[height]);
      return;
    }
    for (size_t i = 0; i < out.mask.size(); ++i) change.mask[i] -= out.mask[i];
    add_product(context_, out, {change.body.data(), change.mask.data()}, gadget_,
                selectors_[height]);
  }

 private:
  const Context& context_;
  const PackedTable& table_;
  Gadget gadget_;
  std::span<const u64* const> selectors_;
  std::vector<Rlwe> seconds_;
};

// Times 1 - X.
Rlwe differenced(const Rlwe& x) {
  Rlwe result = x;
  add_rotated(result.body, x.body, 1, -1);
  add_rotated(result.mask, x.mask, 1, -1);
  return result;
}

}  // namespace

void Index::append(const Rows& rows, size_t bits) {
  for (size_t bit = 0; bit < bits; ++bit) selectors.push_back(rows.at(bit * 2 * gadget.levels));
}

Rlwe look_up(const Context& context, const PackedTable& table, const Index& index) {
  const size_t within = std::min<size_t>(std::countr_zero(table.per_poly), index.selectors.size());
  const auto between = std::span(index.selectors).subspan(within);
  Rlwe x(context.degree());
  Tree(context, table, index.gadget, between).select(x, 0, between.size());
  for (size_t bit = 0; bit < within; ++bit)
    rotate_if(context, x, -(size_t{1} << bit), index.gadget, index.selectors[bit]);
  return x;
}

void SquareKey::write(Bytes& out, const Secret& secret) {
  std::vector<Words> square;
  square.push_back(secret.times(secret.bits().words()));
  secret.write_multiples(out, std::move(square), kFine);
}

Rlwe SquareKey::times_secret(const Context& context, const Rlwe& x) const {
  Rlwe product(context.degree());
  product.mask = x.body;
  add_product(context, product, {x.mask.data()}, kFine, rows_.at(0));
  return product;
}

void circuit_bootstrap(const Bootstrapper& precise, const TraceKey& trace, const SquareKey& square,
                       const Lwe& x, const Table& bits, Rows& out, size_t place) {
  const Context& context = precise.context;
  constexpr size_t kLevels = kCircuit.levels;
  Rlwe levels = accumulator(context, bits);
  for (size_t i = 0; i < context.degree(); ++i) levels.body[i] *= kCircuit.factor(i % kLevels);
  levels = precise.rotate(x, levels, kLevels);
  for (size_t level = 0; level < kLevels; ++level) {
    const Rlwe row = trace.project(rotated(levels, -level), 1);
    out.set(context, 2 * place * kLevels + level, differenced(row));
    out.set(context, (2 * place + 1) * kLevels + level,
            differenced(square.times_secret(context, row)));
  }
}

}  // namespace fheformer::tfhe
