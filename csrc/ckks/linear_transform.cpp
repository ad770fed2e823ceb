#include "ckks/linear_transform.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>

#include "ckks/baby_steps.hpp"

namespace fheformer {
namespace {

// Rotates a pair that lives modulo QP. Only its mask has to come down to Q. The result takes
// over `sum`, if there is one, and adds to it.
Pair rotate_extended(const Ring& ring, Pair pair, const SwitchingKey& key, const Route& route,
                     Pair* sum) {
  finish_switch(ring, {&pair[1], 1}, route, route.primes);
  return switch_key(ring, Decomposition(ring, pair[1], route), key,
                    {{pair.data(), nullptr}, true, sum});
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
                                 const Diagonals& diagonals, double scale, bool keep_residues)
    : context_(&context),
      shape_(std::move(shape)),
      scale_(scale),
      plaintexts_(shape_.terms.size()),
      kept_(keep_residues ? context.parameters.all_primes().size() : 0) {
  context.ring.threads().for_each(plaintexts_.size(), [&](size_t i) {
    Slots diagonal = diagonals(i);
    if (diagonal.size() != shape_.period) throw std::logic_error("a diagonal has the wrong period");
    // The giant rotation comes after the product, so the diagonal moves back by as much.
    const u64 back = static_cast<u64>(-shape_.terms[i].giant * shape_.giant_step) % shape_.period;
    std::rotate(diagonal.begin(), diagonal.begin() + static_cast<std::ptrdiff_t>(back),
                diagonal.end());
    plaintexts_[i] = context.encoder.encode(diagonal, scale);
  });
}

const u64* LinearTransform::residues(size_t prime) const {
  const auto write = [&](AlignedWords& words) {
    const size_t stride = BabySteps::stride(shape_);
    u64* out = words.reserve(plaintexts_.size() * stride);
    for (size_t i = 0; i < plaintexts_.size(); ++i)
      plaintexts_[i].to_runs(out + i * stride, context_->ring, prime);
    return out;
  };
  thread_local AlignedWords scratch;
  if (kept_.empty()) return write(scratch);
  std::call_once(kept_[prime].made, [&] { write(kept_[prime].words); });
  return kept_[prime].words.data();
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
  std::map<BabySteps::Row, Pair> sums =
      BabySteps(evaluator, shape_, inputs, basis, route).sum([this](size_t prime) {
        return residues(prime);
      });

  // Horner's rule: each sum moves one step towards giant 0 and joins the sum that is there.
  const auto move_inwards = [&](auto entry, i64 direction) {
    const auto [output, giant] = entry->first;
    const BabySteps::Row next{output, giant - direction};
    const KeyId id = rotation_key(parameters, direction * shape_.giant_step, basis);
    Pair moved = rotate_extended(context_->ring, std::move(entry->second), evaluator.key(id, basis),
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
    finish_switch(context_->ring, total, route, parameters.primes(result),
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
