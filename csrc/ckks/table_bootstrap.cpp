#include "ckks/table_bootstrap.hpp"

#include <algorithm>

namespace fheformer {
namespace {

using bfv::Coefficients;

// Under a secret in X^2, the even and the odd coefficients are each a ciphertext of half the ring.
Coefficients every_other(const Coefficients& x, size_t first) {
  Coefficients part;
  part.modulus = x.modulus;
  for (size_t half = 0; half < 2; ++half) {
    for (size_t k = first; k < x.polys[half].size(); k += 2)
      part.polys[half].push_back(x.polys[half][k]);
  }
  return part;
}

Coefficients interleaved(const Coefficients& even, const Coefficients& odd) {
  Coefficients whole;
  whole.modulus = even.modulus;
  for (size_t half = 0; half < 2; ++half) {
    for (size_t k = 0; k < even.polys[half].size(); ++k)
      whole.polys[half].insert(whole.polys[half].end(), {even.polys[half][k], odd.polys[half][k]});
  }
  return whole;
}

// x over X^(N / 2), whose first half is x's second.
Coefficients second_half_first(Coefficients x) {
  for (std::vector<u64>& poly : x.polys) {
    const auto middle = std::ranges::rotate(poly, poly.begin() + std::ssize(poly) / 2);
    for (u64& value : middle) value = (x.modulus - value) % x.modulus;
  }
  return x;
}

}  // namespace

void plan_table_keys(KeyPlan& plan, const Parameters& parameters) {
  table_parameters(parameters);  // which throws for a ring that has none
  for (const KeyId id : {kToTablesKey, kFromTablesKey, kTablesKey}) need_key(plan, id, {1, 0});
}

std::vector<Ciphertext> look_up(const Evaluator& evaluator, const Bootstrapper& bootstrapper,
                                const bfv::LookUp& tables,
                                std::span<const Ciphertext* const> inputs,
                                const std::vector<u64>& table, size_t level) {
  const Context& context = evaluator.context();
  const Ring& ring = context.ring;
  const Ciphertext turns =
      bootstrapper.lower(evaluator, inputs, evaluator.parameters().top_value({1, 0}));
  const Ciphertext switched = evaluator.switch_with(kToTablesKey, turns, {1, 0});
  const Coefficients x(ring, context.on_host(switched)->polys, 0);

  const size_t size = ring.degree() / 2;
  const auto batch = [&](std::initializer_list<size_t> parities) {
    bfv::Samples samples;
    for (const size_t parity : parities) {
      samples.append(tables.evaluator().to_samples(every_other(x, parity)), size / parities.size(),
                     tables.evaluator().context().parameters.sample_degree());
    }
    return std::move(tables.apply(samples, {&table, 1})[0]);
  };
  // The raise reads only the first half for one input, and no odd coefficient for a short period.
  Coefficients result;
  if (bootstrapper.period() == size && inputs.size() == 2) {
    const Coefficients even = batch({0});
    result = interleaved(even, batch({1}));
  } else {
    const Coefficients all = bootstrapper.period() < size ? batch({0}) : batch({0, 1});
    result = interleaved(all, second_half_first(all));
  }

  const Ciphertext entries = context.to_device({result.transformed(ring, 0), {1, 0}});
  return bootstrapper.expand(
      evaluator, evaluator.switch_with(kFromTablesKey, entries, {1, 0}),
      std::vector(inputs.size(), kTableAmplitude / sine_gain(evaluator.parameters(), 1)), level);
}

}  // namespace fheformer
