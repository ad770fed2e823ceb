#include "tfhe/decision.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fheformer::tfhe {
namespace {

// A bootstrap misreads a phase by under 0.011 turns. With 16 entries, entry 0 is 1/64 to each side,
// so a phase that it takes for zero is under 0.027. That times 16 keeps its sign, and times 32 it
// cannot wrap around to look small again.
constexpr size_t kTableEntries = 16;
constexpr size_t kSignSteps = 5, kSignZoom = 4, kHealthSteps = 6, kHealthZoom = 5;
static_assert((kHealthSteps - 1) * kHealthZoom + 3 == kHealthBits);

size_t parts(const Parameters& parameters, size_t dimension) {
  return (dimension + parameters.degree() - 1) / parameters.degree();
}

template <class T>
Words part_of(std::span<const T> values, size_t part, size_t degree) {
  Words words(degree);
  const auto rest = values.subspan(part * degree);
  std::copy_n(rest.begin(), std::min(degree, rest.size()), words.begin());
  return words;
}

struct Contestant {
  Lwe score, code;
};

}  // namespace

double decision_noise(const Parameters& parameters, size_t labels) {
  const auto earlier_rounds = static_cast<double>(std::bit_width(labels - 1) - 1);
  return std::sqrt(parameters.input_variance() / (u64{1} << 2 * (kSignSteps - 1) * kSignZoom) +
                   2 * earlier_rounds * parameters.bootstrap_variance(kPrecise));
}

size_t Decider::key_size(const Parameters& parameters, size_t dimension) {
  return SwitchKey::size(parameters) + RotationKey::size(parameters, kPrecise) +
         TraceKey::size(parameters) +
         rows_size(parameters, parts(parameters, dimension) * kFine.levels);
}

void Decider::write_keys(Bytes out, const Secret& secret, std::span<const i64> foreign) {
  const Parameters& parameters = secret.context().parameters;
  const Bits small(parameters.small_dimension());
  SwitchKey::write(out, secret, small);
  RotationKey::write(out, secret, small, kPrecise);
  TraceKey::write(out, secret);
  std::vector<Words> polys(parts(parameters, foreign.size()));
  for (size_t part = 0; part < polys.size(); ++part)
    polys[part] = part_of(foreign, part, parameters.degree());
  secret.write_multiples(out, std::move(polys), kFine);
}

Decider::Decider(const Context& context, size_t dimension, ConstBytes keys)
    : context_(&context),
      switching_(context, keys),
      rotation_(context, kPrecise, keys),
      trace_(context, keys),
      foreign_(context, parts(context.parameters, dimension) * kFine.levels, keys) {}

Lwe Decider::decide(std::span<const Lwe> scores, std::span<const Lwe> healths) const {
  const Lwe zero{Words(context_->degree())};
  std::vector<Contestant> left = context_->map(scores.size(), [&](size_t i) {
    return Contestant{from_foreign(scores[i]), zero.plus((i + 1) * turn(kCodeBits))};
  });
  while (left.size() > 1) {
    left = context_->map((left.size() + 1) / 2, [&](size_t match) {
      if (2 * match + 1 == left.size()) return left.back();
      const Contestant &first = left[2 * match], &second = left[2 * match + 1];
      const Lwe second_wins = is_positive(first.score.times(-1).add(second.score));
      return Contestant{left.size() > 2 ? select(second_wins, first.score, second.score) : zero,
                        select(second_wins, first.code, second.code)};
    });
  }
  return select(all_small(healths), zero, left[0].code);
}

Lwe Decider::from_foreign(const Lwe& x) const {
  const size_t n = context_->degree();
  Rlwe sum(n);
  sum.body[0] = x.body;
  for (size_t part = 0; part < parts(context_->parameters, x.mask.size()); ++part) {
    const Rlwe piece = embed({part_of<u64>(x.mask, part, n)});
    add_product(*context_, sum, {piece.mask.data()}, kFine, foreign_.at(part * kFine.levels));
  }
  return extract(sum);
}

Lwe Decider::is_positive(const Lwe& x) const {
  // Each step gives -1, 0 or 1, and outweighs all later ones together. The last is never 0.
  const auto step = [&](size_t i) {
    const Lwe magnified = x.times(u64{1} << i * kSignZoom);
    const u64 weight = turn(2) >> i;
    if (i + 1 == kSignSteps) return bootstrapper().sign(magnified, weight);
    Table table(kTableEntries, weight);
    table[0] = 0;
    return bootstrapper().apply(magnified, table);
  };
  return passes(context_->map(kSignSteps, step), 0);
}

Lwe Decider::is_small(const Lwe& foreign) const {
  // The switch's own noise would hide the value, so it is magnified first.
  const auto step = [&](size_t i) {
    Table table(i + 1 == kHealthSteps ? 2 : kTableEntries);
    table[0] = turn(5);
    return bootstrapper().apply(from_foreign(foreign.times(u64{1} << i * kHealthZoom)), table);
  };
  return passes(context_->map(kHealthSteps, step), kHealthSteps * turn(5) - turn(6));
}

Lwe Decider::all_small(std::span<const Lwe> foreign) const {
  std::vector<Lwe> left(foreign.size());
  std::ranges::transform(foreign, left.begin(), [&](const Lwe& x) { return is_small(x); });
  while (left.size() > 1) {
    left = context_->map((left.size() + 1) / 2, [&](size_t pair) {
      if (2 * pair + 1 == left.size()) return left.back();
      return passes(std::span(left).subspan(2 * pair, 2), 3 * turn(3));
    });
  }
  return left[0];
}

Lwe Decider::passes(std::span<const Lwe> terms, u64 threshold) const {
  Lwe sum;
  for (const Lwe& term : terms) sum.add(term);
  return bootstrapper().sign(sum.plus(-threshold), turn(3)).plus(turn(3));
}

Lwe Decider::select(const Lwe& condition, const Lwe& no, const Lwe& yes) const {
  const Lwe entries[] = {no, yes};
  return extract(bootstrapper().rotate(condition, trace_.pack(entries, 2)));
}

}  // namespace fheformer::tfhe
