#include "tfhe/packing.hpp"

#include <bit>

namespace fheformer::tfhe {
namespace {

size_t trace_rows(const Parameters& parameters) {
  return std::countr_zero(parameters.degree()) * kFine.levels;
}

// Step k clears what would be kept among 2^(k + 1) coefficients, but not among 2^k.
size_t galois(size_t step) { return (size_t{2} << step) + 1; }

// Times the sum of X^k for k from -width / 2 to width / 2 - 1.
Words widened(const Words& poly, size_t width) {
  const size_t n = poly.size();
  Words changes(n);
  add_rotated(changes, poly, -(width / 2));
  add_rotated(changes, poly, width / 2, -1);
  u64 sum = 0;  // the coefficient of X^-1
  for (size_t k = 0; k < width / 2; ++k) sum += poly[k];
  for (size_t k = 1; k <= width / 2; ++k) sum -= poly[n - k];
  for (u64& word : changes) word = sum += word;
  return changes;
}

}  // namespace

size_t TraceKey::size(const Parameters& parameters) {
  return rows_size(parameters, trace_rows(parameters));
}

void TraceKey::write(Bytes& out, const Secret& secret) {
  std::vector<Words> images(std::countr_zero(secret.context().degree()));
  for (size_t step = 0; step < images.size(); ++step)
    images[step] = automorphism(secret.bits().words(), galois(step));
  secret.write_multiples(out, std::move(images), kFine);
}

TraceKey::TraceKey(const Context& context, ConstBytes& in)
    : context_(&context), rows_(context, trace_rows(context.parameters), in) {}

Rlwe TraceKey::project(Rlwe x, size_t kept) const {
  // Halving leaves multiples of half a turn in the phase. In this order, the steps that are left
  // always form a group, whose sum makes whole turns of them.
  for (size_t step = std::countr_zero(kept); size_t{1} << step < context_->degree(); ++step) {
    for (Words* poly : {&x.body, &x.mask}) {
      // Signed, since a mask with a mean would draw the same noise from the keys every time.
      for (u64& word : *poly) word = static_cast<u64>(static_cast<i64>(word) >> 1);
    }
    add_rotated(x.body, automorphism(x.body, galois(step)), 0);
    const Words mask = automorphism(x.mask, galois(step));
    add_product(*context_, x, {mask.data()}, kFine, rows_.at(step * kFine.levels));
  }
  return x;
}

Rlwe TraceKey::pack(std::span<const Lwe> entries, size_t size) const {
  const size_t width = context_->degree() / size;
  Rlwe sum(context_->degree());
  for (size_t i = 0; i < entries.size(); ++i) {
    const Rlwe entry = project(embed(entries[i]), 1);
    add_rotated(sum.body, entry.body, i * width);
    add_rotated(sum.mask, entry.mask, i * width);
  }
  sum.body = widened(sum.body, width);
  sum.mask = widened(sum.mask, width);
  return sum;
}

Rlwe accumulator(const Context& context, std::span<const u64> table) {
  const size_t width = context.degree() / table.size();
  Rlwe x(context.degree());
  for (size_t i = 0; i < table.size(); ++i) x.body[i * width] = table[i];
  x.body = widened(x.body, width);
  return x;
}

}  // namespace fheformer::tfhe
