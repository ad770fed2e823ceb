#include "gpu/ring.hpp"

#include "ring/primes.hpp"

namespace fheformer::gpu {
namespace {

struct DevicePoly : Resident {
  Block block;
  std::vector<Address> limbs;  // by prime
};

Factor factor_of(const Modulus& q, u64 value) { return {value, q.factor(value).quotient}; }

}  // namespace

Address limb(const Poly& poly, size_t prime) {
  const auto* own = static_cast<const DevicePoly*>(poly.resident.get());
  if (own == nullptr || own->limbs[prime] == 0)
    throw std::logic_error("a limb is not on the device");
  return own->limbs[prime];
}

DeviceRing::DeviceRing(const Ring& ring, std::shared_ptr<Queue> queue)
    : ring_(&ring), queue_(std::move(queue)) {
  for (size_t prime = 0; prime < ring.prime_count(); ++prime) {
    const Modulus& q = ring.modulus(prime);
    primes_.push_back({q.value, q.one.quotient, factor_of(q, q.two_to_64.value)});
  }
}

Poly DeviceRing::allocate(const Primes& primes) const {
  auto own = std::make_unique<DevicePoly>();
  own->block = queue_->allocate(primes.size() * degree());
  own->limbs.resize(primes_.size());
  for (size_t i = 0; i < primes.size(); ++i) own->limbs[primes[i]] = own->block.at(i * degree());
  Poly poly;
  poly.resident = std::move(own);
  return poly;
}

// A subring's table is the start of the ring's.
Address DeviceRing::twiddles(size_t prime) const {
  const Modulus& q = ring_->modulus(prime);
  return queue_->constant({kNttTwiddles, degree(), q.value}, [&] {
    std::vector<u64> table(2 * degree());
    const u64 root = negacyclic_root(q, degree());
    u64 power = 1;
    for (size_t i = 0; i < degree(); ++i, power = q.multiply(power, root)) {
      const size_t node = reverse_bits(i, static_cast<int>(log_degree()));
      table[2 * node] = power;
      table[2 * node + 1] = q.factor(power).quotient;
    }
    return table;
  });
}

void DeviceRing::transform(Kernel kernel, std::span<const Transform> transforms, size_t log_size,
                           size_t count) const {
  const size_t length = count << log_size, tile = size_t{1} << kTileBits;
  std::vector<std::pair<size_t, size_t>> passes{{0, log_size}};
  if (log_size > kTileBits) passes = {{kLowPassBits, log_size - kLowPassBits}, {0, kLowPassBits}};
  if (kernel == Kernel::kInverse) std::ranges::reverse(passes);
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    const auto [lowest, stages] = passes[pass];
    const bool first = pass == 0, last = pass + 1 == passes.size();
    Jobs<PassJob> jobs;
    for (const Transform& one : transforms) {
      jobs.each.push_back({prime(one.prime), twiddles(one.prime), first ? one.in : one.out, one.out,
                           length, log_size, lowest, stages, first ? one.shifts : 0,
                           last ? one.addend : 0,
                           factor_of(ring_->modulus(one.prime), last ? one.factor : 1)});
      const size_t twiddle_words = 2 * std::min(tile, size_t{1} << (log_size - lowest));
      jobs.words += (jobs.each.back().addend != 0 ? 3 : 2) * length +
                    (length + tile - 1) / tile * twiddle_words;
    }
    queue_->launch(kernel, jobs, (length + tile - 1) / tile);
  }
}

void DeviceRing::forward(std::span<const Transform> transforms, size_t log_size,
                         size_t count) const {
  transform(Kernel::kForward, transforms, log_size, count);
}

const DeviceRing::Conversion& DeviceRing::lifting(const Primes& source,
                                                  const Primes& divisors) const {
  return conversion(source, divisors, false);
}

const DeviceRing::Conversion& DeviceRing::division(const Primes& source,
                                                   const Primes& divisors) const {
  return conversion(source, divisors, true);
}

const DeviceRing::Conversion& DeviceRing::conversion(const Primes& source, const Primes& divisors,
                                                     bool divides) const {
  const std::scoped_lock lock(converting_);
  const std::tuple name(source, divisors, divides);
  if (const auto known = conversions_.find(name); known != conversions_.end()) return known->second;
  std::vector<Primes> cofactors(source.size(), source);
  Conversion made{source, {}, {}, {}};
  for (size_t i = 0; i < source.size(); ++i) {
    std::erase(cofactors[i], source[i]);
    const Modulus& q = ring_->modulus(source[i]);
    made.before.push_back(
        q.invert(q.multiply(ring_->product(cofactors[i] + divisors, source[i]), degree())));
  }
  std::vector<u64> scalars;
  for (size_t prime = 0; prime < primes_.size(); ++prime) {
    const Modulus& q = ring_->modulus(prime);
    const u64 whole = ring_->product(source, prime);
    const u64 factor = divides ? q.negate(q.invert(whole)) : ring_->product(divisors, prime);
    for (const Primes& cofactor : cofactors)
      scalars.push_back(q.multiply(ring_->product(cofactor, prime), factor));
    scalars.push_back(q.multiply(q.negate(whole), factor));
    made.after.push_back(q.invert(ring_->product(source + divisors, prime)));
  }
  made.scalars = queue_->upload(scalars);
  return conversions_.emplace(name, std::move(made)).first->second;
}

void DeviceRing::lift(std::span<Lift> lifts) const {
  std::vector<Transform> transforms;
  for (auto& [poly, conversion, terms] : lifts) {
    const Primes& source = conversion->source;
    terms = queue_->allocate(source.size() * degree());
    for (size_t i = 0; i < source.size(); ++i) {
      transforms.push_back(
          {source[i], limb(*poly, source[i]), terms.at(i * degree()), conversion->before[i]});
    }
  }
  transform(Kernel::kInverse, transforms, log_degree(), 1);
}

void DeviceRing::convert(std::span<const Target> targets) const {
  Jobs<ConvertJob> jobs;
  std::vector<Transform> transforms;
  const Lift* last = nullptr;
  size_t filled = 0;
  for (const auto& [lift, index, out, addend] : targets) {
    const Conversion& conversion = *lift->conversion;
    const size_t sources = conversion.source.size();
    if (lift != last || filled == kTargets) {
      jobs.each.push_back({{}, {}, {}, lift->terms.at(), sources, degree(), jobs.lists.size()});
      for (const size_t source : conversion.source)
        jobs.list({std::bit_cast<u64>(ring_->modulus(source).reciprocal)});
      jobs.words += sources * degree();
      last = lift;
      filled = 0;
    }
    ConvertJob& job = jobs.each.back();
    job.primes[filled] = prime(index);
    job.scalars[filled] = conversion.scalars.at(index * (sources + 1));
    job.outs[filled++] = out;
    jobs.words += degree();
    transforms.push_back({index, out, out, conversion.after[index], addend});
  }
  queue_->launch(Kernel::kConvert, jobs, groups());
  forward(transforms, log_degree(), 1);
}

}  // namespace fheformer::gpu
