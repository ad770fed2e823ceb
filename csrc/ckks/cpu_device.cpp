#include "ckks/cpu_device.hpp"

#include <algorithm>

#include "ckks/cpu_baby_steps.hpp"

namespace fheformer {
namespace {

// One limb of a Combination, chunk by chunk.
class CombinationLimb {
 public:
  CombinationLimb(const Ring& ring, const Combination& sum, size_t prime)
      : ring_(ring), sum_(sum), prime_(prime) {
    for (const Plaintext& plain : sum.plaintexts) {
      runs_.push_back(ring.limb());
      plain.to_runs(runs_.back().get(), ring, prime);
    }
  }

  void write(std::vector<Poly>& out) {
    const KernelSet& kernels = ring_.kernels();
    const Modulus& q = ring_.modulus(prime_);
    thread_local AlignedWords scratch;
    chunks_ = scratch.reserve(runs_.size() * kStride);
    for (size_t x = 0; x < ring_.degree(); x += kChunk) {
      for (size_t i = 0; i < runs_.size(); ++i) {
        const size_t run = ring_.degree() / sum_.plaintexts[i].coefficients.size();
        if (x % run == 0) expand_runs(chunks_ + i * kStride, runs_[i].get(), run, x, kChunk);
      }
      for (size_t power = 0; power < out.size(); ++power) {
        gather_terms(power, x);
        kernels.dot(out[power][prime_] + x, {left_.data(), right_.data(), left_.size()}, kChunk, q);
      }
      if (sum_.has_constant()) {
        u64* body = out[0][prime_] + x;
        kernels.add(body, body, chunks_ + sum_.weighted.size() * kStride, kChunk, q);
      }
    }
  }

 private:
  static constexpr size_t kStride = kChunk + 8;

  // The factors of the coefficient of s^power, at position x.
  void gather_terms(size_t power, size_t x) {
    left_.clear();
    right_.clear();
    for (const auto& [left, right] : sum_.products) {
      for (size_t i = power / 2; i <= std::min<size_t>(power, 1); ++i) {
        left_.insert(left_.end(), sum_.multiplier, (*left)[i][prime_] + x);
        right_.insert(right_.end(), sum_.multiplier, (*right)[power - i][prime_] + x);
      }
    }
    for (size_t i = 0; power < 2 && i < sum_.weighted.size(); ++i) {
      left_.push_back((*sum_.weighted[i])[power][prime_] + x);
      right_.push_back(chunks_ + i * kStride);
    }
  }

  const Ring& ring_;
  const Combination& sum_;
  size_t prime_;
  std::vector<Limb> runs_;
  u64* chunks_ = nullptr;
  std::vector<const u64*> left_, right_;
};

class CpuDevice : public Device {
 public:
  CpuDevice(const Ring& ring, const Encoder& encoder) : ring_(ring), encoder_(encoder) {}

  bool is_queued() const override { return false; }
  Poly upload(Poly host, const Primes& /*primes*/) const override { return host; }
  std::optional<Poly> download(const Poly& /*poly*/, const Primes& /*primes*/) const override {
    return std::nullopt;
  }
  void prepare(const SwitchingKey& /*key*/) const override {}
  void finish() const override {}

  Pair add(const Pair& a, const Pair& b, const Primes& primes) const override {
    Pair polys{ring_.allocate(primes), ring_.allocate(primes)};
    ring_.for_each_prime(primes, [&](size_t prime) {
      for (size_t half = 0; half < 2; ++half) {
        ring_.kernels().add(polys[half][prime], a[half][prime], b[half][prime], ring_.degree(),
                            ring_.modulus(prime));
      }
    });
    return polys;
  }

  std::vector<Poly> combine(const Combination& sum, const Primes& primes) const override {
    std::vector<Poly> polys(sum.products.empty() ? 2 : 3);
    for (Poly& poly : polys) poly = ring_.allocate(primes);
    ring_.for_each_prime(primes,
                         [&](size_t prime) { CombinationLimb(ring_, sum, prime).write(polys); });
    return polys;
  }

  Poly raise(const Poly& poly, const Primes& primes) const override {
    const std::vector<Lifted> lifted = Lifted::make(ring_, {{&poly, {0}}});
    Poly raised = ring_.allocate(primes);
    ring_.for_each_prime(primes, [&](size_t prime) {
      lifted[0].convert({{{raised[prime], prime}}});
      ring_.ntt(prime).forward_sums(raised[prime], {});
    });
    return raised;
  }

  void divide_and_round(std::span<Poly> polys, const Primes& kept, const Primes& dropped,
                        const Primes& divisors) const override {
    fheformer::divide_and_round(ring_, polys, kept, dropped, divisors);
  }

  Pair switch_key(const Poly& poly, const Route& route, const SwitchingKey& key,
                  const Addends& addends) const override {
    return fheformer::switch_key(ring_, Decomposition(ring_, poly, route), key, addends);
  }

  std::unique_ptr<Diagonals> hold(std::vector<Plaintext> plaintexts,
                                  bool keep_residues) const override {
    return std::make_unique<CpuDiagonals>(ring_, std::move(plaintexts), keep_residues);
  }

  std::unique_ptr<Diagonals> encode(const WeightDiagonals& weights, double scale) const override {
    return hold(weights.encode(ring_, encoder_, scale), false);
  }

  std::vector<Pair> sum(const BabySteps& steps, const Diagonals& diagonals) const override {
    return sum_baby_steps(ring_, steps, static_cast<const CpuDiagonals&>(diagonals));
  }

 private:
  const Ring& ring_;
  const Encoder& encoder_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const Ring& ring, const Encoder& encoder) {
  return std::make_unique<CpuDevice>(ring, encoder);
}

}  // namespace fheformer
