#include "ckks/cpu_baby_steps.hpp"

#include <algorithm>

namespace fheformer {
namespace {

// All the work on one prime, a chunk at a time: rotate into a tile, then multiply the tile out.
class LimbWorker {
 public:
  LimbWorker(const Ring& ring, const BabySteps& steps, const CpuDiagonals& diagonals, size_t prime,
             std::vector<DigitLimbs> digits)
      : ring_(ring),
        steps_(steps),
        kernels_(ring.kernels()),
        prime_(prime),
        factor_(ring.product(steps.route.specials + steps.route.unused, prime)),
        identity_(ring.automorphism(1)),
        q_(ring.modulus(prime)),
        residues_(diagonals.residues(prime)),
        size_(diagonals.size()),
        stride_(diagonals.stride()),
        run_(ring.degree() / size_),
        digits_(std::move(digits)) {
    for (const BabySteps::Operand& operand : steps.operands) {
      keys_.emplace_back();
      if (operand.key != nullptr) keys_.back().emplace(ring, *operand.key, prime);
    }

    // A plaintext with a short period is one scalar along each run.
    by_scalars_ = run_ >= kVectorStep;
    size_t widest = 0, terms = 0;
    for (const auto& row : steps.rows) {
      widest = std::max(widest, row.size());
      terms += row.size();
    }
    scalars_ = (terms + kVectorStep - 1) / kVectorStep * kVectorStep;
    const size_t tile = 2 * keys_.size() * kStride;
    thread_local AlignedWords scratch;
    tile_ = scratch.reserve(tile + (by_scalars_ ? kRunsAtOnce * scalars_ : widest * kStride));
    weights_ = tile_ + tile;
    for (const auto& row : steps.rows) {
      Vectors halves;
      for (const size_t term : row) {
        for (size_t half = 0; half < 2; ++half)
          halves[half].push_back(slot(steps.operand_of_term[term], half));
      }
      alike_[halves].push_back({vectors_.size(), in_order_.size()});
      vectors_.push_back(std::move(halves));
      for (const size_t term : row) in_order_.push_back(runs(term));
    }
  }

  void write(std::vector<Pair>& sums) {
    for (auto& sum : sums) limbs_.push_back({sum[0][prime_], sum[1][prime_]});
    for (size_t x = 0; x < ring_.degree(); x += kChunk) {
      rotate(x);
      if (by_scalars_) {
        multiply_by_scalars(x);
        continue;
      }
      size_t index = 0;
      for (const auto& row : steps_.rows) multiply_by_vectors(index++, row, x);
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
  const u64* runs(size_t term) const { return residues_ + term * stride_; }

  void rotate(size_t x) {
    for (size_t i = 0; i < keys_.size(); ++i) {
      KeyTarget target{{slot(i, 0), slot(i, 1)}};
      if (by_scalars_)
        target = {{slot(i, 0), slot(i, 1)}, KeyTarget::Form::kOperands, slice_size()};
      const size_t input = steps_.operands[i].input;
      const Pair& polys = *steps_.inputs[input];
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
    const size_t count = std::min(kRunsAtOnce, size_);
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

  const Ring& ring_;
  const BabySteps& steps_;
  const KernelSet& kernels_;
  size_t prime_;
  u64 factor_;  // P, which is 0 on a special prime
  RunPermutation identity_;
  const Modulus& q_;
  const u64* residues_;
  size_t size_, stride_, run_;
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

}  // namespace

CpuDiagonals::CpuDiagonals(const Ring& ring, std::vector<Plaintext> plaintexts, bool keep_residues)
    : ring_(&ring),
      plaintexts_(std::move(plaintexts)),
      kept_(keep_residues ? ring.prime_count() : 0) {}

const u64* CpuDiagonals::residues(size_t prime) const {
  const auto write = [&](AlignedWords& words) {
    u64* out = words.reserve(plaintexts_.size() * stride());
    for (size_t i = 0; i < plaintexts_.size(); ++i)
      plaintexts_[i].to_runs(out + i * stride(), *ring_, prime);
    return out;
  };
  thread_local AlignedWords scratch;
  if (kept_.empty()) return write(scratch);
  std::call_once(kept_[prime].made, [&] { write(kept_[prime].words); });
  return kept_[prime].words.data();
}

std::vector<Pair> sum_baby_steps(const Ring& ring, const BabySteps& steps,
                                 const CpuDiagonals& diagonals) {
  std::vector<std::optional<Decomposition>> decompositions(steps.inputs.size());
  for (const auto& [input, key] : steps.operands) {
    if (key != nullptr && !decompositions[input])
      decompositions[input].emplace(ring, (*steps.inputs[input])[1], steps.route);
  }
  const Primes all = steps.route.primes + steps.route.specials;
  std::vector<Pair> sums(steps.rows.size());
  for (Pair& sum : sums) sum = {ring.allocate(all), ring.allocate(all)};
  const auto work = [&](const Primes& group) {
    std::vector<std::vector<DigitLimbs>> converted;  // by input, then by prime
    converted.reserve(decompositions.size());
    for (const auto& decomposition : decompositions) {
      converted.push_back(decomposition ? decomposition->convert(group)
                                        : std::vector<DigitLimbs>(group.size()));
    }
    for (size_t i = 0; i < group.size(); ++i) {
      std::vector<DigitLimbs> digits;
      for (const auto& decomposition : decompositions) {
        digits.push_back(std::move(converted[digits.size()][i]));
        if (decomposition) decomposition->transform(digits.back(), group[i]);
      }
      LimbWorker(ring, steps, diagonals, group[i], std::move(digits)).write(sums);
    }
  };
  // With many inputs the products take most of the time, and small groups share it out better.
  ring.for_each_group(all, work, steps.inputs.size() == 1 ? kGroup : 1);
  return sums;
}

}  // namespace fheformer
