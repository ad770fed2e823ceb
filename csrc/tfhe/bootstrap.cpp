#include "tfhe/bootstrap.hpp"

namespace fheformer::tfhe {

Rlwe Bootstrapper::rotate(const Lwe& x, const Rlwe& accumulator, size_t spacing) const {
  return rotation.rotate(accumulator, switching.apply(x, spacing));
}

Lwe Bootstrapper::apply(const Lwe& x, const Table& table) const {
  return extract(rotate(x, accumulator(context, table)));
}

Lwe Bootstrapper::sign(const Lwe& x, u64 size) const { return apply(x.plus(-turn(2)), {size}); }

Lwe Bootstrapper::apply_full_domain(const Lwe& x, const Table& table) const {
  // The second half of the torus moves into the gaps between the entries of the first.
  const size_t half = table.size() / 2;
  const u64 gap = turn(1) / table.size(), move = (turn(1) - gap) / 2;
  Table interleaved(table.size());
  for (size_t i = 0; i < table.size(); ++i) interleaved[i % half * 2 + i / half] = table[i];
  return apply(sign(x.plus(gap), move).add(x).plus(-move), interleaved);
}

std::vector<Lwe> Bootstrapper::apply_many(const Lwe& x, std::span<const Table> tables,
                                          u64 unit) const {
  // Coefficient -k is unit / 2 if the phase is past k, and minus that if not.
  const Rlwe past = rotate(x.plus(-turn(2)), accumulator(context, Table{unit / 2}));
  return context.map(tables.size(), [&](size_t index) {
    const Table& table = tables[index];
    const size_t width = context.degree() / table.size();
    Lwe sum;
    for (size_t i = 0; i < table.size(); ++i) {
      const u64 next = i + 1 < table.size() ? table[i + 1] : -table[0];
      sum.add(extract_scaled(past, -(i * width + width / 2), static_cast<i64>(next - table[i])));
    }
    return sum;
  });
}

}  // namespace fheformer::tfhe
