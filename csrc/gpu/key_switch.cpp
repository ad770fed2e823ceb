#include "gpu/key_switch.hpp"

#include <algorithm>

namespace fheformer::gpu {

const DeviceKey& resident_key(const DeviceRing& ring, const SwitchingKey& key) {
  Queue& queue = ring.queue();
  return key.copies.on<DeviceKey>(&queue, [&] {
    auto copy = std::make_shared<DeviceKey>();
    copy->queue = ring.shared_queue();
    copy->galois = key.galois;
    const Address columns = queue.constant(
        {kAesColumns}, [] { return std::vector<u64>(aes_columns().begin(), aes_columns().end()); });
    const AesKey rounds(key.seed);
    const Primes primes = key.gadget.primes();
    Jobs<ExpandJob> jobs{{}, {std::begin(rounds.words), std::end(rounds.words)}};
    for (size_t digit = 0; digit < key.gadget.digits.size(); ++digit) {
      const auto& [body, mask] =
          copy->digits.emplace_back(Pair{ring.allocate(primes), ring.allocate(primes)});
      for (const size_t prime : primes) {
        // A rehearsal's keys have no bodies.
        if (!key.bodies.empty())
          queue.write(limb(body, prime), {key.bodies[digit][prime], ring.degree()});
        const Modulus& q = ring.host().modulus(prime);
        jobs.each.push_back({q.value, WordRange(q).mask, UniformPoly::stream(digit, prime),
                             limb(mask, prime), columns, 0});
        jobs.words += ring.degree();
      }
    }
    queue.launch(Kernel::kExpand, jobs, ring.groups() / 2);
    return copy;
  });
}

Digits::Digits(const DeviceRing& ring, const std::vector<const Poly*>& polys, const Route& route)
    : ring_(&ring), route_(&route) {
  for (const Poly* poly : polys) {
    first_lifts_.push_back(lifts_.size());
    for (size_t lift = 0; poly != nullptr && lift < route.lifts.size(); ++lift)
      lifts_.push_back({poly, &ring.lifting(route.lifts[lift], route.unused)});
  }
  ring.lift(lifts_);
}

void Digits::convert(const Primes& primes) {
  converted_.clear();
  std::vector<DeviceRing::Target> targets;
  for (const DeviceRing::Lift& lift : lifts_) {
    Primes others = primes;
    for (const size_t own : lift.conversion->source) std::erase(others, own);
    converted_.push_back(ring_->allocate(others));
    for (const size_t prime : others)
      targets.push_back({&lift, prime, limb(converted_.back(), prime)});
  }
  ring_->convert(targets);
}

void Digits::multiply(Jobs<SwitchJob>& jobs, SwitchJob job, size_t poly, size_t prime,
                      const DeviceKey* key) const {
  job.prime = ring_->prime(prime);
  job.galois = key != nullptr ? key->galois : 1;
  job.log_degree = ring_->log_degree();
  job.list = jobs.lists.size();
  for (size_t digit = 0; key != nullptr && digit < route_->lift_of.size(); ++digit) {
    if (route_->lift_of[digit] == kNoLift) continue;
    const size_t lift = first_lifts_[poly] + route_->lift_of[digit];
    const bool is_own = std::ranges::count(lifts_[lift].conversion->source, prime) != 0;
    jobs.list({limb(is_own ? *lifts_[lift].poly : converted_[lift], prime),
               limb(key->digits[digit][0], prime), limb(key->digits[digit][1], prime)});
    ++job.digits;
  }
  const size_t absent = std::ranges::count(job.addends, 0) + std::ranges::count(job.afters, 0);
  jobs.words += (3 * job.digits + 6 - absent) * ring_->degree();
  jobs.each.push_back(job);
}

Pair switch_key(const DeviceRing& ring, const Poly& poly, const Route& route,
                const SwitchingKey& key, const Addends& addends) {
  const DeviceKey& resident = resident_key(ring, key);
  const Primes all = route.primes + route.specials, factors = route.specials + route.unused;
  Digits digits(ring, {&poly}, route);
  digits.convert(all);
  Pair result = addends.after != nullptr ? std::move(*addends.after)
                                         : Pair{ring.allocate(all), ring.allocate(all)};
  Jobs<SwitchJob> jobs;
  for (const size_t prime : all) {
    SwitchJob job{};
    job.factor = addends.extended ? 1 : ring.host().product(factors, prime);
    for (size_t half = 0; half < 2; ++half) {
      job.outs[half] = limb(result[half], prime);
      if (addends.after != nullptr) job.afters[half] = job.outs[half];
      if (addends.polys[half] != nullptr && job.factor != 0)
        job.addends[half] = limb(*addends.polys[half], prime);
    }
    digits.multiply(jobs, job, 0, prime, &resident);
  }
  ring.queue().launch(Kernel::kSwitchKey, jobs, ring.groups());
  return result;
}

}  // namespace fheformer::gpu
