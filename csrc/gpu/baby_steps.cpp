#include "gpu/baby_steps.hpp"

#include <algorithm>

#include "gpu/key_switch.hpp"

namespace fheformer::gpu {
namespace {

constexpr size_t kScratchLimbs = 1024;
constexpr size_t kEntryWords = 1 + kRows;

// The rows in tiles of kRows, each with an entry for every operand that it reads.
struct RowTiles {
  struct Tile {
    size_t first_entry, entries, terms;
  };
  std::vector<Tile> tiles;
  std::vector<u64> entries;

  explicit RowTiles(const BabySteps& steps) {
    std::vector<size_t> entry_of(steps.operands.size());  // its last one's end
    for (size_t first = 0; first < steps.rows.size(); first += kRows) {
      const size_t start = entries.size();
      size_t terms = 0;
      for (size_t row = 0; row < kRows && first + row < steps.rows.size(); ++row) {
        for (const size_t term : steps.rows[first + row]) {
          const size_t operand = steps.operand_of_term[term];
          size_t& end = entry_of[operand];
          if (end <= start || entries[end - kRows + row] != 0) {
            entries.push_back(operand);
            entries.resize(end = entries.size() + kRows);
          }
          entries[end - kRows + row] = term + 1;
          ++terms;
        }
      }
      tiles.push_back({start, (entries.size() - start) / kEntryWords, terms});
    }
  }
};

class Summation {
 public:
  Summation(const DeviceRing& ring, const BabySteps& steps, const Plaintexts& diagonals)
      : ring_(ring),
        steps_(steps),
        diagonals_(diagonals),
        factors_(steps.route.specials + steps.route.unused),
        digits_(ring, switched_masks(steps), steps.route),
        rows_(steps),
        entries_(ring.queue().upload(rows_.entries)) {}

  size_t primes_at_once() const {
    const size_t limbs = digits_.limbs_per_prime() + diagonals_.words() / ring_.degree() +
                         (factors_.empty() ? 0 : 2 * steps_.operands.size());
    return std::max<size_t>(kScratchLimbs / (limbs + 1), 1);
  }

  void write(const std::vector<Pair>& sums, const Primes& primes) {
    const std::vector<Pair> rotated = rotate(primes);
    const std::vector<Plaintexts::Runs> runs = diagonals_.runs(primes);
    const size_t degree = ring_.degree();
    // A group reads each run that its residues lie in.
    const size_t run_words = std::max(ring_.groups(), size_t{1} << diagonals_.log_size());
    Jobs<SumJob> jobs;
    for (size_t i = 0; i < primes.size(); ++i) {
      const size_t prime = primes[i], list = jobs.lists.size();
      for (size_t k = 0; k < steps_.operands.size(); ++k) {
        const Pair& pair = rotated.empty() ? *steps_.inputs[steps_.operands[k].input] : rotated[k];
        jobs.list({limb(pair[0], prime), limb(pair[1], prime)});
      }
      size_t row = 0;
      for (const auto& [first_entry, entries, terms] : rows_.tiles) {
        SumJob job{ring_.prime(prime),
                   {},
                   entries_.at(first_entry),
                   entries,
                   runs[i]->at(),
                   diagonals_.log_size(),
                   diagonals_.run_shift(),
                   list};
        for (size_t k = 0; k < kRows && row < sums.size(); ++k, ++row) {
          for (size_t half = 0; half < 2; ++half) job.outs[k][half] = limb(sums[row][half], prime);
          jobs.words += 2 * degree;
        }
        jobs.words += 2 * entries * degree + terms * run_words;
        jobs.each.push_back(job);
      }
    }
    ring_.queue().launch(Kernel::kSumRows, jobs, ring_.groups());
  }

 private:
  static std::vector<const Poly*> switched_masks(const BabySteps& steps) {
    std::vector<const Poly*> masks(steps.inputs.size());
    for (const auto& [input, key] : steps.operands) {
      if (key != nullptr) masks[input] = &(*steps.inputs[input])[1];
    }
    return masks;
  }

  // With no special primes nothing rotates, and the inputs serve as they are.
  std::vector<Pair> rotate(const Primes& primes) {
    std::vector<Pair> rotated;
    if (factors_.empty()) return rotated;
    digits_.convert(primes);
    std::vector<u64> factors;
    for (const size_t prime : primes) factors.push_back(ring_.host().product(factors_, prime));
    Jobs<SwitchJob> jobs;
    for (const auto& [input, key] : steps_.operands) {
      const DeviceKey* resident = key != nullptr ? &resident_key(ring_, *key) : nullptr;
      const Pair& out = rotated.emplace_back(Pair{ring_.allocate(primes), ring_.allocate(primes)});
      for (size_t i = 0; i < primes.size(); ++i) {
        SwitchJob job{};
        job.factor = factors[i];
        for (size_t half = 0; half < 2; ++half) {
          job.outs[half] = limb(out[half], primes[i]);
          if (job.factor != 0 && (half == 0 || key == nullptr))
            job.addends[half] = limb((*steps_.inputs[input])[half], primes[i]);
        }
        digits_.multiply(jobs, job, input, primes[i], resident);
      }
    }
    ring_.queue().launch(Kernel::kSwitchKey, jobs, ring_.groups());
    return rotated;
  }

  const DeviceRing& ring_;
  const BabySteps& steps_;
  const Plaintexts& diagonals_;
  Primes factors_;  // of P
  Digits digits_;
  RowTiles rows_;
  Block entries_;
};

}  // namespace

std::vector<Pair> sum_baby_steps(const DeviceRing& ring, const BabySteps& steps,
                                 const Plaintexts& diagonals) {
  const Primes all = steps.route.primes + steps.route.specials;
  std::vector<Pair> sums(steps.rows.size());
  for (Pair& sum : sums) sum = {ring.allocate(all), ring.allocate(all)};
  Summation summation(ring, steps, diagonals);
  const size_t most = summation.primes_at_once(), rounds = (all.size() + most - 1) / most;
  for (size_t round = 0; round < rounds; ++round) {
    const auto edge = [&](size_t at) { return all.data() + all.size() * at / rounds; };
    summation.write(sums, {edge(round), edge(round + 1)});
  }
  return sums;
}

}  // namespace fheformer::gpu
