// Hybrid key switching on a device, as rlwe/key_switch.hpp has it on the CPU.
#pragma once

#include "gpu/ring.hpp"
#include "rlwe/key_switch.hpp"

namespace fheformer::gpu {

// Its masks are expanded once and kept, since a GPU reads a limb far sooner than it draws one.
struct DeviceKey : Resident {
  std::shared_ptr<Queue> queue;
  std::vector<Pair> digits;
  u64 galois = 1;
};

// It stays on the device as long as `key` lives, whatever becomes of this ring.
const DeviceKey& resident_key(const DeviceRing& ring, const SwitchingKey& key);

// The digits of several polynomials on one route.
class Digits {
 public:
  // A null polynomial is skipped. The rest must outlive this.
  Digits(const DeviceRing& ring, const std::vector<const Poly*>& polys, const Route& route);

  // Makes the digits on these primes, in place of the last ones.
  void convert(const Primes& primes);
  size_t limbs_per_prime() const { return lifts_.size(); }

  // Adds a job for the products of one polynomial's digits on one of those primes, with `key` or
  // with none. `job` has its outputs and addends already.
  void multiply(Jobs<SwitchJob>& jobs, SwitchJob job, size_t poly, size_t prime,
                const DeviceKey* key) const;

 private:
  const DeviceRing* ring_;
  const Route* route_;
  std::vector<size_t> first_lifts_;  // by polynomial
  std::vector<DeviceRing::Lift> lifts_;
  std::vector<Poly> converted_;  // by lift
};

Pair switch_key(const DeviceRing& ring, const Poly& poly, const Route& route,
                const SwitchingKey& key, const Addends& addends);

}  // namespace fheformer::gpu
