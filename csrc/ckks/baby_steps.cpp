#include "ckks/baby_steps.hpp"

#include <algorithm>

namespace fheformer {

BabySteps::BabySteps(const Evaluator& evaluator, const TransformShape& shape,
                     std::span<const Ciphertext* const> inputs, Basis basis, Primes specials)
    : ring_(&evaluator.ring()),
      shape_(&shape),
      inputs_(inputs),
      primes_(evaluator.parameters().primes(basis)),
      specials_(std::move(specials)),
      decompositions_(inputs.size()) {
  std::map<std::pair<size_t, i64>, size_t> known;
  for (const Term& term : shape.terms) {
    const auto [entry, is_new] = known.try_emplace({term.input, term.baby}, operands_.size());
    rows_[{term.output, term.giant}].push_back(operand_of_term_.size());
    operand_of_term_.push_back(entry->second);
    if (!is_new) continue;
    operands_.push_back({term.input, nullptr});
    if (term.baby == 0) continue;
    operands_.back().key =
        &evaluator.key(rotation_key(evaluator.parameters(), term.baby, basis), basis);
    if (!decompositions_[term.input]) {
      decompositions_[term.input] = evaluator.decompose(inputs[term.input]->polys[1], basis);
    }
  }
}

// All the work on one prime, a chunk at a time: rotate into a tile, then multiply the tile out.
class BabySteps::LimbWorker {
 public:
  LimbWorker(const BabySteps& steps, size_t prime, const u64* residues)
      : steps_(steps),
        kernels_(steps.ring_->kernels()),
        prime_(prime),
        q_(steps.ring_->modulus(prime)),
        residues_(residues),
        run_(steps.ring_->degree() / (2 * steps.shape_->period)) {
    std::ranges::fill(special_product_, steps.ring_->product(steps.specials_, prime));
    for (const auto& decomposition : steps.decompositions_) {
      digits_.push_back(decomposition ? decomposition->expand(prime) : DigitLimbs{});
    }
    for (const Operand& operand : steps.operands_) {
      keys_.emplace_back();
      if (operand.key != nullptr) keys_.back().emplace(*steps.ring_, *operand.key, prime);
    }

    size_t widest = 0;
    for (const auto& row : steps.rows_) widest = std::max(widest, row.second.size());
    thread_local AlignedWords scratch;
    tile_ = scratch.reserve((2 * keys_.size() + widest) * kStride);
    weights_ = tile_ + 2 * keys_.size() * kStride;
    for (const auto& row : steps.rows_) {
      auto& halves = vectors_.emplace_back();
      for (const size_t term : row.second) {
        for (size_t half = 0; half < 2; ++half)
          halves[half].push_back(slot(steps.operand_of_term_[term], half));
      }
    }
  }

  void write(std::map<Row, Pair>& sums) {
    const bool by_scalars = run_ >= kVectorStep;
    for (size_t x = 0; x < steps_.ring_->degree(); x += kChunk) {
      rotate(x);
      if (by_scalars) kernels_.to_operands(tile_, tile_, 2 * keys_.size() * kStride);
      auto vectors = vectors_.begin();
      auto sum = sums.begin();
      for (const auto& row : steps_.rows_) {
        const std::array out{sum->second[0][prime_] + x, sum->second[1][prime_] + x};
        if (by_scalars) {
          multiply_by_scalars(out, row.second, *vectors, x);
        } else {
          multiply_by_vectors(out, row.second, *vectors, x);
        }
        ++vectors;
        ++sum;
      }
    }
  }

 private:
  using Vectors = std::array<std::vector<const u64*>, 2>;
  // Two rows make a whole kernel step, and the gap spreads the rows over cache sets.
  static constexpr size_t kStride = kChunk + kVectorStep / 2;

  u64* slot(size_t operand, size_t half) const { return tile_ + (2 * operand + half) * kStride; }
  const u64* runs(size_t term) const { return residues_ + term * stride(*steps_.shape_); }

  void rotate(size_t x) {
    const bool on_special = special_product_[0] == 0;
    for (size_t i = 0; i < keys_.size(); ++i) {
      const size_t input = steps_.operands_[i].input;
      const Pair& polys = steps_.inputs_[input]->polys;
      if (const std::optional<KeyLimb>& key = keys_[i]) {
        key->apply({slot(i, 0), slot(i, 1)}, x, kChunk, digits_[input],
                   {on_special ? nullptr : polys[0][prime_], nullptr}, special_product_);
        continue;
      }
      for (size_t half = 0; half < 2; ++half) {
        const u64* limb = polys[half][prime_];
        kernels_.combine(slot(i, half), {&limb, special_product_, on_special ? 0U : 1U, q_.bits, x},
                         kChunk, q_);
      }
    }
  }

  // A plaintext with a short period is one scalar along each run.
  void multiply_by_scalars(std::array<u64*, 2> out, const std::vector<size_t>& terms,
                           const Vectors& vectors, size_t x) {
    const size_t length = std::min(run_, kChunk);
    for (size_t offset = 0; offset < kChunk; offset += length) {
      const size_t run = (x + offset) / run_;
      for (size_t i = 0; i < terms.size(); ++i) weights_[i] = runs(terms[i])[run];
      kernels_.to_operands(weights_, weights_,
                           (terms.size() + kVectorStep - 1) / kVectorStep * kVectorStep);
      for (size_t half = 0; half < 2; ++half) {
        kernels_.combine_operands(out[half] + offset,
                                  {vectors[half].data(), weights_, terms.size(), q_.bits, offset},
                                  length, q_);
      }
    }
  }

  void multiply_by_vectors(std::array<u64*, 2> out, const std::vector<size_t>& terms,
                           const Vectors& vectors, size_t x) {
    expanded_.clear();
    for (const size_t term : terms) {
      u64* chunk = weights_ + expanded_.size() * kStride;
      if (run_ > 1) expand_runs(chunk, runs(term), run_, x, kChunk);
      expanded_.push_back(run_ > 1 ? chunk : runs(term) + x);
    }
    for (size_t half = 0; half < 2; ++half) {
      kernels_.dot(out[half], {vectors[half].data(), expanded_.data(), terms.size()}, kChunk, q_);
    }
  }

  alignas(64) u64 special_product_[kChunk]{};
  const BabySteps& steps_;
  const KernelSet& kernels_;
  size_t prime_;
  const Modulus& q_;
  const u64* residues_;
  size_t run_;
  std::vector<DigitLimbs> digits_;            // by input
  std::vector<std::optional<KeyLimb>> keys_;  // by operand
  std::vector<Vectors> vectors_;              // by row
  std::vector<const u64*> expanded_;
  u64 *tile_, *weights_;
};

std::map<BabySteps::Row, Pair> BabySteps::sum(
    const std::function<const u64*(size_t)>& residues) const {
  const Primes all = primes_ + specials_;
  std::map<Row, Pair> sums;
  for (const auto& row : rows_) sums[row.first] = {ring_->allocate(all), ring_->allocate(all)};
  ring_->for_each_prime(
      all, [&](size_t prime) { LimbWorker(*this, prime, residues(prime)).write(sums); });
  return sums;
}

}  // namespace fheformer
