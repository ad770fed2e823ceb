#include "gpu/device.hpp"

#include "gpu/baby_steps.hpp"
#include "gpu/key_switch.hpp"

namespace fheformer::gpu {
namespace {

// A Combination's plaintexts on some primes. Those of one period share their launches.
class CombinationRuns {
 public:
  CombinationRuns(const DeviceRing& ring, const Combination& sum, const Primes& primes) {
    std::map<size_t, std::vector<const Plaintext*>> by_size;
    for (const Plaintext& plain : sum.plaintexts) {
      std::vector<const Plaintext*>& alike = by_size[plain.coefficients.size()];
      places_.emplace_back(plain.coefficients.size(), alike.size());
      alike.push_back(&plain);
    }
    for (const auto& [size, alike] : by_size)
      runs_[size] = Plaintexts(ring, alike, false).runs(primes);
  }

  size_t size(size_t plaintext) const { return places_[plaintext].first; }
  // `prime` counts the primes that were given.
  Address at(size_t plaintext, size_t prime) const {
    const auto [size, index] = places_[plaintext];
    return runs_.at(size)[prime]->at(index * size);
  }

 private:
  std::vector<std::pair<size_t, size_t>> places_;
  std::map<size_t, std::vector<Plaintexts::Runs>> runs_;
};

class QueuedDevice : public Device {
 public:
  QueuedDevice(const Ring& ring, const Encoder& encoder, std::shared_ptr<Queue> queue)
      : ring_(ring, std::move(queue)), encoder_(encoder), weights_(ring_, encoder) {}

  bool is_queued() const override { return true; }

  Poly upload(Poly host, const Primes& primes) const override {
    Poly poly = ring_.allocate(primes);
    for (const size_t prime : primes)
      ring_.queue().write(limb(poly, prime), {host[prime], ring_.degree()});
    return poly;
  }

  std::optional<Poly> download(const Poly& poly, const Primes& primes) const override {
    if (!poly.resident) return std::nullopt;
    Poly host = ring_.host().allocate(primes);
    for (const size_t prime : primes)
      ring_.queue().read(limb(poly, prime), {host[prime], ring_.degree()});
    return host;
  }

  void prepare(const SwitchingKey& key) const override { resident_key(ring_, key); }
  void finish() const override { ring_.queue().finish(); }

  Pair add(const Pair& a, const Pair& b, const Primes& primes) const override {
    Pair sum{ring_.allocate(primes), ring_.allocate(primes)};
    Jobs<AddJob> jobs{.words = 6 * primes.size() * ring_.degree()};
    for (const size_t prime : primes) {
      for (size_t half = 0; half < 2; ++half) {
        jobs.each.push_back({ring_.prime(prime).q, limb(a[half], prime), limb(b[half], prime),
                             limb(sum[half], prime)});
      }
    }
    ring_.queue().launch(Kernel::kAdd, jobs, ring_.groups());
    return sum;
  }

  std::vector<Poly> combine(const Combination& sum, const Primes& primes) const override {
    std::vector<Poly> polys(sum.products.empty() ? 2 : 3);
    for (Poly& poly : polys) poly = ring_.allocate(primes);
    const CombinationRuns runs(ring_, sum, primes);
    const auto shift = [&](size_t k) -> u64 {
      return std::countr_zero(ring_.degree() / runs.size(k));
    };
    const size_t weighted = sum.weighted.size();
    Jobs<CombineJob> jobs;
    for (size_t i = 0; i < primes.size(); ++i) {
      const size_t prime = primes[i];
      CombineJob job{ring_.prime(prime), {}, sum.products.size(), sum.multiplier, weighted, 0, 0,
                     jobs.lists.size()};
      for (size_t power = 0; power < polys.size(); ++power)
        job.outs[power] = limb(polys[power], prime);
      for (const auto& [left, right] : sum.products) {
        jobs.list({limb((*left)[0], prime), limb((*left)[1], prime), limb((*right)[0], prime),
                   limb((*right)[1], prime)});
      }
      for (size_t k = 0; k < weighted; ++k) {
        const Pair& pair = *sum.weighted[k];
        jobs.list({limb(pair[0], prime), limb(pair[1], prime), runs.at(k, i), shift(k)});
      }
      if (sum.has_constant()) {
        job.constant_runs = runs.at(weighted, i);
        job.constant_shift = shift(weighted);
      }
      jobs.each.push_back(job);
      jobs.words += (polys.size() + 4 * sum.products.size() + 2 * weighted) * ring_.degree();
      for (size_t k = 0; k < sum.plaintexts.size(); ++k)
        jobs.words += std::max(runs.size(k), ring_.groups());
    }
    ring_.queue().launch(Kernel::kCombine, jobs, ring_.groups());
    return polys;
  }

  Poly raise(const Poly& poly, const Primes& primes) const override {
    DeviceRing::Lift lift{&poly, &ring_.lifting({0}, {})};
    ring_.lift({&lift, 1});
    Poly raised = ring_.allocate(primes);
    std::vector<DeviceRing::Target> targets;
    for (const size_t prime : primes) targets.push_back({&lift, prime, limb(raised, prime)});
    ring_.convert(targets);
    return raised;
  }

  void divide_and_round(std::span<Poly> polys, const Primes& kept, const Primes& dropped,
                        const Primes& divisors) const override {
    if (dropped.empty()) return;
    std::vector<DeviceRing::Lift> lifts;
    for (const Poly& poly : polys) lifts.push_back({&poly, &ring_.division(dropped, divisors)});
    ring_.lift(lifts);
    std::vector<Poly> quotients;
    std::vector<DeviceRing::Target> targets;
    for (const DeviceRing::Lift& lift : lifts) {
      quotients.push_back(ring_.allocate(kept));
      for (const size_t prime : kept)
        targets.push_back({&lift, prime, limb(quotients.back(), prime), limb(*lift.poly, prime)});
    }
    ring_.convert(targets);
    std::ranges::move(quotients, polys.begin());
  }

  Pair switch_key(const Poly& poly, const Route& route, const SwitchingKey& key,
                  const Addends& addends) const override {
    return gpu::switch_key(ring_, poly, route, key, addends);
  }

  std::unique_ptr<Diagonals> hold(std::vector<Plaintext> plaintexts,
                                  bool keep_residues) const override {
    std::vector<const Plaintext*> all;
    all.reserve(plaintexts.size());
    for (const Plaintext& plain : plaintexts) all.push_back(&plain);
    return std::make_unique<Plaintexts>(ring_, all, keep_residues);
  }

  std::unique_ptr<Diagonals> encode(const WeightDiagonals& weights, double scale) const override {
    if (std::unique_ptr<Plaintexts> encoded = weights_.encode(weights, scale)) return encoded;
    return hold(weights.encode(ring_.host(), encoder_, scale), false);
  }

  std::vector<Pair> sum(const BabySteps& steps, const Diagonals& diagonals) const override {
    return sum_baby_steps(ring_, steps, static_cast<const Plaintexts&>(diagonals));
  }

 private:
  DeviceRing ring_;
  const Encoder& encoder_;
  WeightEncoder weights_;
};

}  // namespace

DeviceMaker device_on(std::shared_ptr<Queue> queue) {
  return [queue = std::move(queue)](const Ring& ring, const Encoder& encoder) {
    return std::make_unique<QueuedDevice>(ring, encoder, queue);
  };
}

}  // namespace fheformer::gpu
