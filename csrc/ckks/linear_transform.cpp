#include "ckks/linear_transform.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>

namespace fheformer {
namespace {

// Rotates a pair that lives modulo QP. Only its mask has to come down to Q. The result takes
// over `sum`, if there is one, and adds to it.
Pair rotate_extended(const Device& device, Pair pair, const SwitchingKey& key, const Route& route,
                     Pair* sum) {
  device.finish_switch({&pair[1], 1}, route, route.primes);
  return device.switch_key(pair[1], route, key, {{pair.data(), nullptr}, true, sum});
}

}  // namespace

KeyId TransformShape::baby_key(const Parameters& parameters, i64 baby, Basis basis) const {
  return from_sparse ? from_sparse_key(parameters, baby) : rotation_key(parameters, baby, basis);
}

void TransformShape::split_offsets(i64 step, i64 least) {
  constexpr i64 kMaxStep = i64{1} << 24;
  if (step < 0 || step > kMaxStep) throw std::invalid_argument("a giant step is from 0 to 2^24");
  giant_step = step;
  if (step == 0) return;
  for (Term& term : terms) {
    const i64 offset = term.baby;
    term.baby = ((offset - least) % step + step) % step + least;
    term.giant = (offset - term.baby) / step;
  }
}

TransformShape::Rotations TransformShape::count_rotations() const {
  std::set<std::pair<size_t, i64>> babies;
  std::vector<i64> lowest(outputs), highest(outputs);
  for (const Term& term : terms) {
    if (switches(term.baby)) babies.emplace(term.input, term.baby);
    lowest[term.output] = std::min(lowest[term.output], term.giant);
    highest[term.output] = std::max(highest[term.output], term.giant);
  }
  const i64 giants =
      std::reduce(highest.begin(), highest.end()) - std::reduce(lowest.begin(), lowest.end());
  std::set<size_t> rotated;
  for (const auto& baby : babies) rotated.insert(baby.first);
  return {rotated.size(), babies.size(), static_cast<size_t>(giants)};
}

void TransformShape::plan_keys(KeyPlan& plan, const Parameters& parameters, Basis basis) const {
  std::set<i64> rotations;
  for (const Term& term : terms) {
    if (switches(term.baby)) rotations.insert(term.baby);
    if (term.giant != 0) rotations.insert(term.giant > 0 ? giant_step : -giant_step);
  }
  for (const i64 steps : rotations) need_key(plan, baby_key(parameters, steps, basis), basis);
}

LinearTransform::LinearTransform(const Context& context, TransformShape shape,
                                 const Values& diagonals, double scale, bool keep_residues)
    : context_(&context), shape_(std::move(shape)), scale_(scale) {
  std::vector<Plaintext> plaintexts(shape_.terms.size());
  context.ring.threads().for_each(plaintexts.size(), [&](size_t i) {
    Slots diagonal = diagonals(i);
    if (diagonal.size() != shape_.period) throw std::logic_error("a diagonal has the wrong period");
    const auto back = static_cast<std::ptrdiff_t>(shape_.moved_back(shape_.terms[i]));
    std::rotate(diagonal.begin(), diagonal.begin() + back, diagonal.end());
    plaintexts[i] = context.encoder.encode(diagonal, scale);
  });
  diagonals_ = context.device().hold(std::move(plaintexts), keep_residues);
}

std::map<LinearTransform::Row, Pair> LinearTransform::inner_sums(
    const Evaluator& evaluator, std::span<const Ciphertext* const> inputs, Basis basis,
    const Route& route) const {
  BabySteps steps{route};
  for (const Ciphertext* input : inputs) steps.inputs.push_back(&input->polys);
  std::map<std::pair<size_t, i64>, size_t> known;
  std::map<Row, std::vector<size_t>> rows;
  for (const Term& term : shape_.terms) {
    const auto [entry, is_new] = known.try_emplace({term.input, term.baby}, steps.operands.size());
    rows[{term.output, term.giant}].push_back(steps.operand_of_term.size());
    steps.operand_of_term.push_back(entry->second);
    if (!is_new) continue;
    const KeyId id = shape_.baby_key(evaluator.parameters(), term.baby, basis);
    steps.operands.push_back(
        {term.input, shape_.switches(term.baby) ? &evaluator.key(id, basis) : nullptr});
  }
  for (auto& row : rows) steps.rows.push_back(std::move(row.second));
  std::vector<Pair> results = evaluator.device().sum(steps, *diagonals_);
  std::map<Row, Pair> sums;
  for (const auto& row : rows) sums.emplace(row.first, std::move(results[sums.size()]));
  return sums;
}

std::vector<Ciphertext> LinearTransform::apply(const Evaluator& evaluator,
                                               std::span<const Ciphertext* const> inputs,
                                               Basis basis, bool rescale) const {
  const Parameters& parameters = context_->parameters;
  for (const Ciphertext* input : inputs) {
    if (!input->basis.contains(basis) || std::abs(input->scale / inputs[0]->scale - 1) > 1e-9) {
      throw std::invalid_argument("a transform's inputs need its primes and one common scale");
    }
  }
  const TransformShape::Rotations count = shape_.count_rotations();
  Route route = key_route(parameters, shape_.baby_key(parameters, 0, basis), basis);
  if (count.babies + count.giants == 0) route.specials = route.unused = {};
  std::map<Row, Pair> sums = inner_sums(evaluator, inputs, basis, route);

  // Horner's rule: each sum moves one step towards giant 0 and joins the sum that is there.
  const auto move_inwards = [&](auto entry, i64 direction) {
    const auto [output, giant] = entry->first;
    const Row next{output, giant - direction};
    const KeyId id = rotation_key(parameters, direction * shape_.giant_step, basis);
    Pair moved =
        rotate_extended(evaluator.device(), std::move(entry->second), evaluator.key(id, basis),
                        route, sums.contains(next) ? &sums[next] : nullptr);
    sums.erase(entry);
    sums[next] = std::move(moved);
  };
  const Basis result = rescale ? basis.below() : basis;
  const double scale = inputs[0]->scale * scale_ / (rescale ? parameters.top_value(basis) : 1);
  std::vector<Ciphertext> outputs;
  for (size_t output = 0; output < shape_.outputs; ++output) {
    if (sums.empty() || sums.begin()->first.first != output)
      throw std::invalid_argument("an output has no term");
    const auto last = [&] { return std::prev(sums.lower_bound({output + 1, INT64_MIN})); };
    while (sums.begin()->first.second < 0) move_inwards(sums.begin(), -1);
    while (last()->first.second > 0) move_inwards(last(), 1);
    Pair total = std::move(sums.extract(sums.begin()).mapped());
    evaluator.device().finish_switch(total, route, parameters.primes(result),
                                     rescale ? Primes{parameters.top(basis)} : Primes{});
    outputs.push_back({std::move(total), result, scale});
  }
  return outputs;
}

Ciphertext LinearTransform::apply(const Evaluator& evaluator, const Ciphertext& input, Basis basis,
                                  bool rescale) const {
  const Ciphertext* inputs[] = {&input};
  return std::move(apply(evaluator, inputs, basis, rescale).front());
}

}  // namespace fheformer
