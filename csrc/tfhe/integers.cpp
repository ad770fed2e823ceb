#include "tfhe/integers.hpp"

#include <algorithm>
#include <bit>

namespace fheformer::tfhe {
namespace {

constexpr size_t kEntries = kRadix * kRadix;
constexpr size_t kMostTreeEntries = 256;  // past which selectors are faster

// Of entry(low, high) for a pair of digits.
template <class Entry>
Table tabulate(const Entry& entry, u64 unit = kUnit) {
  Table table(kEntries);
  for (u64 i = 0; i < kEntries; ++i) table[i] = unit * entry(i % kRadix, i / kRadix);
  return table;
}

Lwe paired(const Lwe& low, const Lwe& high) { return high.times(kRadix).add(low); }

std::vector<Lwe> pairs(const Integer& x) {
  std::vector<Lwe> all;
  for (size_t i = 0; i < x.size(); i += 2)
    all.push_back(i + 1 < x.size() ? paired(x[i], x[i + 1]) : x[i]);
  return all;
}

u64 top_radix(size_t bits) { return bits % 2 == 1 ? 2 : kRadix; }

const Context* checked(const Context* context, ConstBytes keys) {
  require_size(keys, Integers::key_size(context->parameters));
  return context;
}

}  // namespace

size_t Integers::key_size(const Parameters& parameters) {
  return SwitchKey::size(parameters) + RotationKey::size(parameters, kFast) +
         RotationKey::size(parameters, kPrecise) + UnfoldedKey::size(parameters) +
         TraceKey::size(parameters) + SquareKey::size(parameters);
}

void Integers::write_keys(Bytes out, const Secret& secret) {
  const Bits small(secret.context().parameters.small_dimension());
  SwitchKey::write(out, secret, small);
  RotationKey::write(out, secret, small, kFast);
  RotationKey::write(out, secret, small, kPrecise);
  UnfoldedKey::write(out, secret, small);
  TraceKey::write(out, secret);
  SquareKey::write(out, secret);
}

Integers::Integers(const Context& context, ConstBytes keys)
    : context_(checked(&context, keys)),
      switching_(context, keys),
      fast_(context, kFast, keys),
      precise_(context, kPrecise, keys),
      unfolded_(context, keys),
      trace_(context, keys),
      square_(context, keys) {}

Integer Integers::add(const Integer& a, const Integer& b, size_t bits, bool is_signed) const {
  // A sum is under 8, which leaves the table's second half for the carry.
  const Rlwe both =
      accumulator(*context_, tabulate([](u64 low, u64 high) { return high < 2 ? low : high - 2; }));
  Integer sum;
  Lwe carry;
  for (size_t i = 0; i + 1 < a.size(); ++i) {
    const Rlwe found = fast().rotate(carry.add(a[i]).add(b[i]), both);
    sum.push_back(extract(found));
    carry = extract(found, context_->degree() / 2);
  }
  const u64 radix = top_radix(bits), bias = is_signed ? radix / 2 : 0;
  sum.push_back(fast().apply(carry.add(a.back()).add(b.back()),
                             tabulate([&](u64 low, u64) { return (low + bias) % radix; })));
  return sum;
}

Lwe Integers::order(const Integer& a, const Integer& b) const {
  Integer differences = a;
  for (size_t i = 0; i < a.size(); ++i) differences[i].add(b[i], -1);
  std::vector<Lwe> terms = pairs(differences);
  // A table is odd, so it gives the sign of a negative term too. Each sign outweighs all lower
  // ones.
  constexpr size_t kSigns = 4;
  while (terms.size() > 1) {
    const std::vector<Lwe> signs = context_->map(terms.size(), [&](size_t i) {
      Table table(kEntries, kUnit << i % kSigns);
      table[0] = 0;
      return fast().apply(terms[i], table);
    });
    terms.assign((signs.size() + kSigns - 1) / kSigns, {});
    for (size_t i = 0; i < signs.size(); ++i) terms[i / kSigns].add(signs[i]);
  }
  return terms[0];
}

Lwe Integers::less(const Integer& a, const Integer& b) const {
  return fast().sign(order(a, b).plus(kUnit / 2), -(kUnit / 2)).plus(kUnit / 2);
}

Lwe Integers::equal(const Integer& a, const Integer& b) const {
  Table table(kEntries);
  table[0] = kUnit;
  return fast().apply(order(a, b), table);
}

Integer Integers::maximum(const Integer& a, const Integer& b) const {
  const Lwe second = less(a, b);
  std::vector<Lwe> entries(kEntries);
  for (u64 i = 0; i < kEntries; ++i)
    entries[i] = second.times(i / kRadix - i % kRadix).plus(i % kRadix * kUnit);
  const Rlwe larger = trace_.pack(entries, kEntries);
  return context_->map(
      a.size(), [&](size_t i) { return extract(fast().rotate(paired(a[i], b[i]), larger)); });
}

Integer Integers::relu(const Integer& x, size_t bits) const {
  const u64 zero = top_radix(bits) / 2;
  return context_->map(x.size(), [&](size_t i) {
    const u64 cleared = i + 1 == x.size() ? zero : 0;
    return fast().apply(paired(x[i], x.back()),
                        tabulate([&](u64 digit, u64 top) { return top < zero ? cleared : digit; }));
  });
}

Integer Integers::apply(const Integer& x, std::span<const u64> table, size_t digits) const {
  return table.size() <= kMostTreeEntries ? by_tree(x, table, digits)
                                          : by_selectors(x, table, digits);
}

Integer Integers::by_tree(const Integer& x, std::span<const u64> table, size_t digits) const {
  const std::vector<Lwe> selectors = pairs(x);
  const size_t branches = (table.size() + kEntries - 1) / kEntries;
  std::vector<Table> leaves(digits * branches, Table(kEntries));
  for (size_t place = 0; place < digits; ++place) {
    for (size_t i = 0; i < table.size(); ++i)
      leaves[place * branches + i / kEntries][i % kEntries] = digit_of(table[i], place);
  }
  if (leaves.size() == 1) {
    for (u64& entry : leaves[0]) entry *= kUnit;
    return {fast().apply(selectors[0], leaves[0])};
  }
  Integer found = precise().apply_many(selectors[0], leaves, kUnit);
  if (branches == 1) return found;

  std::vector<Rlwe> roots = context_->map(digits, [&](size_t place) {
    return trace_.pack(std::span(found).subspan(place * branches, branches), kEntries);
  });
  unfolded_.rotate(roots, switching_.apply(selectors[1]));
  return context_->map(digits, [&](size_t place) { return extract(roots[place]); });
}

Integer Integers::by_selectors(const Integer& x, std::span<const u64> table, size_t digits) const {
  const size_t bits = std::countr_zero(table.size()), n = context_->degree();
  Rows rows(*context_, bits * 2 * kCircuit.levels);
  context_->threads().for_each(bits, [&](size_t bit) {
    const Table of_digit = bit % 2 == 0 ? Table{0, 1, 0, 1} : Table{0, 0, 1, 1};
    circuit_bootstrap(precise(), trace_, square_, x[bit / 2].times(kRadix), of_digit, rows, bit);
  });
  Index index{kCircuit, {}};
  index.append(rows, bits);
  return context_->map(digits, [&](size_t place) {
    const auto load = [&](size_t poly, Rlwe& out) {
      for (size_t i = 0; i < std::min(n, table.size()); ++i)
        out.body[i] = kUnit * digit_of(table[poly * n + i], place);
    };
    const Lwe noisy = extract(look_up(*context_, {table.size(), n, false, load}, index));
    return fast().apply(noisy, tabulate([](u64 low, u64) { return low; }));
  });
}

}  // namespace fheformer::tfhe
