#include "ckks/baby_steps.hpp"

#include <algorithm>

namespace fheformer {

BabySteps::BabySteps(const Evaluator& evaluator, const TransformShape& shape,
                     std::span<const Ciphertext* const> inputs, Basis basis, const Route& route)
    : ring_(&evaluator.ring()),
      shape_(&shape),
      inputs_(inputs),
      primes_(route.primes),
      specials_(route.specials),
      unused_(route.unused),
      decompositions_(inputs.size()) {
  std::map<std::pair<size_t, i64>, size_t> known;
  for (const Term& term : shape.terms) {
    const auto [entry, is_new] = known.try_emplace({term.input, term.baby}, operands_.size());
    rows_[{term.output, term.giant}].push_back(operand_of_term_.size());
    operand_of_term_.push_back(entry->second);
    if (!is_new) continue;
    operands_.push_back({term.input, nullptr});
    if (!shape.switches(term.baby)) continue;
    operands_.back().key =
        &evaluator.key(shape.baby_key(evaluator.parameters(), term.baby, basis), basis);
    if (!decompositions_[term.input])
      decompositions_[term.input].emplace(*ring_, inputs[term.input]->polys[1], route);
  }
}

// All the work on one prime, a chunk at a time: rotate into a tile, then multiply the tile out.
class BabySteps::LimbWorker {
 public:
  LimbWorker(const BabySteps& steps, size_t prime, std::vector<DigitLimbs> digits,
             const u64* residues)
      : steps_(steps),
        kernels_(steps.ring_->kernels()),
        prime_(prime),
        factor_(steps.ring_->product(steps.specials_ + steps.unused_, prime)),
        identity_(steps.ring_->automorphism(1)),
        q_(steps.ring_->modulus(prime)),
        residues_(residues),
        run_(steps.ring_->degree() / (2 * steps.shape_->period)),
        digits_(std::move(digits)) {
    for (const Operand& operand : steps.operands_) {
      keys_.emplace_back();
      if (operand.key != nullptr) keys_.back().emplace(*steps.ring_, *operand.key, prime);
    }

    // A plaintext with a short period is one scalar along each run.
    by_scalars_ = run_ >= kVectorStep;
    size_t widest = 0, terms = 0;
    for (const auto& row : steps.rows_) {
      widest = std::max(widest, row.second.size());
      terms += row.second.size();
    }
    scalars_ = (terms + kVectorStep - 1) / kVectorStep * kVectorStep;
    const size_t tile = 2 * keys_.size() * kStride;
    thread_local AlignedWords scratch;
    tile_ = scratch.reserve(tile + (by_scalars_ ? kRunsAtOnce * scalars_ : widest * kStride));
    weights_ = tile_ + tile;
    for (const auto& row : steps.rows_) {
      Vectors halves;
      for (const size_t term : row.second) {
        for (size_t half = 0; half < 2; ++half)
          halves[half].push_back(slot(steps.operand_of_term_[term], half));
      }
      alike_[halves].push_back({vectors_.size(), in_order_.size()});
      vectors_.push_back(std::move(halves));
      for (const size_t term : row.second) in_order_.push_back(runs(term));
    }
  }

  void write(std::map<Row, Pair>& sums) {
    for (auto& sum : sums) limbs_.push_back({sum.second[0][prime_], sum.second[1][prime_]});
    for (size_t x = 0; x < steps_.ring_->degree(); x += kChunk) {
      rotate(x);
      if (by_scalars_) {
        multiply_by_scalars(x);
        continue;
      }
      size_t index = 0;
      for (const auto& row : steps_.rows_) multiply_by_vectors(index++, row.second, x);
    }
  }

 private:
  using Vectors = std::array<std::vector<const u64*>, 2>;
  // The gap spreads the rows over cache sets.
  static constexpr size_t kStride = kChunk + 8;
  static constexpr size_t kRunsAtOnce = 8;  // a cache line of each term's residues
  static constexpr size_t kTermsAhead = 16;

  // By scalars, each slice of kVectorStep columns has all the operands side by side, so that the
  // rows of the product take turns on one short, contiguous stretch of memory.
  size_t slice_size() const { return keys_.size() * kVectorStep; }
  u64* slot(size_t operand, size_t half) const {
    if (by_scalars_) return tile_ + half * keys_.size() * kChunk + operand * kVectorStep;
    return tile_ + (2 * operand + half) * kStride;
  }
  const u64* runs(size_t term) const { return residues_ + term * stride(*steps_.shape_); }

  void rotate(size_t x) {
    for (size_t i = 0; i < keys_.size(); ++i) {
      KeyTarget target{{slot(i, 0), slot(i, 1)}};
      if (by_scalars_)
        target = {{slot(i, 0), slot(i, 1)}, KeyTarget::Form::kOperands, slice_size()};
      const size_t input = steps_.operands_[i].input;
      const Pair& polys = steps_.inputs_[input]->polys;
      const auto limb = [&](size_t half) { return factor_ == 0 ? nullptr : polys[half][prime_]; };
      if (const std::optional<KeyLimb>& key = keys_[i]) {
        key->apply(target, x, digits_[input], {limb(0), nullptr}, factor_);
        continue;
      }
      KeyTerms terms{nullptr, {}, 0, {}, factor_};
      for (size_t half = 0; factor_ != 0 && half < 2; ++half) terms.addends[half] = limb(half) + x;
      kernels_.key_products(target, terms, identity_, kChunk, q_);
    }
  }

  // Transposes the next runs' weights, so that each run has every row's in order.
  void gather_scalars(size_t first_run) {
    const size_t count = std::min(kRunsAtOnce, 2 * steps_.shape_->period);
    for (size_t i = 0; i < in_order_.size(); ++i) {
      if (i + kTermsAhead < in_order_.size())
        __builtin_prefetch(in_order_[i + kTermsAhead] + first_run);
      for (size_t run = 0; run < count; ++run)
        weights_[run * scalars_ + i] = in_order_[i][first_run + run];
    }
    kernels_.to_operands(weights_, weights_, count * scalars_, kVectorStep);
  }

  void multiply_by_scalars(size_t x) {
    const size_t length = std::min(run_, kChunk);
    for (size_t at = x; at < x + kChunk; at += length) {
      if (at % (kRunsAtOnce * run_) == 0) gather_scalars(at / run_);
      const u64* scalars = weights_ + at / run_ % kRunsAtOnce * scalars_;
      for (const auto& [halves, rows] : alike_) {
        for (size_t half = 0; half < 2; ++half) {
          targets_.clear();
          for (const auto& [row, first] : rows)
            targets_.push_back({limbs_[row][half] + at, scalars + first, &q_});
          kernels_.combine_each(targets_.data(), targets_.size(),
                                {halves[half].data(), nullptr, halves[half].size(), q_.bits,
                                 (at - x) / kVectorStep * slice_size(), slice_size()},
                                length);
        }
      }
    }
  }

  void multiply_by_vectors(size_t row, const std::vector<size_t>& terms, size_t x) {
    expanded_.clear();
    for (const size_t term : terms) {
      u64* chunk = weights_ + expanded_.size() * kStride;
      if (run_ > 1) expand_runs(chunk, runs(term), run_, x, kChunk);
      expanded_.push_back(run_ > 1 ? chunk : runs(term) + x);
    }
    for (size_t half = 0; half < 2; ++half) {
      kernels_.dot(limbs_[row][half] + x,
                   {vectors_[row][half].data(), expanded_.data(), terms.size()}, kChunk, q_);
    }
  }

  const BabySteps& steps_;
  const KernelSet& kernels_;
  size_t prime_;
  u64 factor_;  // P, which is 0 on a special prime
  RunPermutation identity_;
  const Modulus& q_;
  const u64* residues_;
  size_t run_;
  std::vector<DigitLimbs> digits_;  // by input
  bool by_scalars_;
  size_t scalars_;                            // of one run, rounded up
  std::vector<std::optional<KeyLimb>> keys_;  // by operand
  std::vector<Vectors> vectors_;              // by row
  std::vector<std::array<u64*, 2>> limbs_;    // of the sums, by row
  // The rows that read the same operands, each with the place of its first term in `in_order_`.
  std::map<Vectors, std::vector<std::pair<size_t, size_t>>> alike_;
  std::vector<const u64*> in_order_;  // the terms' residues, row by row
  std::vector<SumTarget> targets_;
  std::vector<const u64*> expanded_;
  u64 *tile_, *weights_;
};

std::map<BabySteps::Row, Pair> BabySteps::sum(
    const std::function<const u64*(size_t)>& residues) const {
  const Primes all = primes_ + specials_;
  std::map<Row, Pair> sums;
  for (const auto& row : rows_) sums[row.first] = {ring_->allocate(all), ring_->allocate(all)};
  const auto work = [&](const Primes& group) {
    std::vector<std::vector<DigitLimbs>> converted;  // by input, then by prime
    converted.reserve(decompositions_.size());
    for (const auto& decomposition : decompositions_) {
      converted.push_back(decomposition ? decomposition->convert(group)
                                        : std::vector<DigitLimbs>(group.size()));
    }
    for (size_t i = 0; i < group.size(); ++i) {
      std::vector<DigitLimbs> digits;
      for (const auto& decomposition : decompositions_) {
        digits.push_back(std::move(converted[digits.size()][i]));
        if (decomposition) decomposition->transform(digits.back(), group[i]);
      }
      LimbWorker(*this, group[i], std::move(digits), residues(group[i])).write(sums);
    }
  };
  // With many inputs the products take most of the time, and small groups share it out better.
  ring_->for_each_group(all, work, inputs_.size() == 1 ? kGroup : 1);
  return sums;
}

}  // namespace fheformer
