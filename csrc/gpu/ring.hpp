// A ring's polynomials on a device, with their transforms and base conversions. Each call takes
// many limbs, of any primes and polynomials, through the same few launches.
#pragma once

#include <bit>
#include <tuple>

#include "gpu/queue.hpp"
#include "ring/ring.hpp"

namespace fheformer::gpu {

// Tables that a queue keeps for every ring.
enum Constant : std::uint8_t { kNttTwiddles, kEncoderTwiddles, kAesColumns };

// Throws unless the polynomial is on a device, with that limb.
Address limb(const Poly& poly, size_t prime);

class DeviceRing {
 public:
  // What ring/base_conversion.hpp multiplies by, for one source.
  struct Conversion {
    Primes source;
    std::vector<u64> before;  // each source limb's factor
    Block scalars;            // by prime: one for each source, and one for the rounded sum
    std::vector<u64> after;   // by prime: an addend's factor
  };
  struct Lift {
    const Poly* poly;
    const Conversion* conversion;
    Block terms = {};
  };
  struct Target {
    const Lift* lift;
    size_t prime;
    Address out, addend = 0;
  };
  struct Transform {
    size_t prime;
    Address in, out;
    u64 factor = 1;  // of the addend, or of an inverse's result
    Address addend = 0, shifts = 0;
  };

  DeviceRing(const Ring& ring, std::shared_ptr<Queue> queue);

  const Ring& host() const { return *ring_; }
  Queue& queue() const { return *queue_; }
  const std::shared_ptr<Queue>& shared_queue() const { return queue_; }
  size_t degree() const { return ring_->degree(); }
  size_t log_degree() const { return std::countr_zero(degree()); }
  size_t groups() const { return degree() / kThreads; }  // with a thread for each residue
  const Prime& prime(size_t index) const { return primes_[index]; }

  Poly allocate(const Primes& primes) const;

  // Of `count` polynomials, end to end, in the subring of 2^log_size coefficients.
  void forward(std::span<const Transform> transforms, size_t log_size, size_t count) const;

  // To the centred representative of x / divisors modulo `source`, times the divisors again.
  const Conversion& lifting(const Primes& source, const Primes& divisors) const;
  // To minus that representative over the product of `source`. The addend is over the divisors too.
  const Conversion& division(const Primes& source, const Primes& divisors) const;
  // Sets the terms of each.
  void lift(std::span<Lift> lifts) const;
  // Leaves each in the NTT domain, plus its addend. One lift's targets should follow each other.
  void convert(std::span<const Target> targets) const;

 private:
  const Conversion& conversion(const Primes& source, const Primes& divisors, bool divides) const;
  Address twiddles(size_t prime) const;
  void transform(Kernel kernel, std::span<const Transform> transforms, size_t log_size,
                 size_t count) const;

  const Ring* ring_;
  std::shared_ptr<Queue> queue_;
  std::vector<Prime> primes_;
  mutable std::mutex converting_;
  mutable std::map<std::tuple<Primes, Primes, bool>, Conversion> conversions_;
};

}  // namespace fheformer::gpu
