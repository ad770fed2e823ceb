// The ring Z[X] / (X^N + 1) in residue form: its primes, their tables, memory and threads.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "ring/limb_pool.hpp"
#include "ring/ntt.hpp"
#include "ring/resident.hpp"
#include "ring/thread_pool.hpp"

namespace fheformer {

// Indices into a ring's list of primes.
using Primes = std::vector<size_t>;

// Fused loops walk a limb in chunks of this many residues, which keeps their temporaries in L1.
inline constexpr size_t kChunk = 512;
inline constexpr size_t kGroup = 9;

// A polynomial's limbs, in the NTT domain unless stated, looked up by the index of their prime.
// An operation may use any subset of them, so dropping a level copies nothing.
class Poly {
 public:
  u64* operator[](size_t prime) { return limbs_[prime].get(); }
  const u64* operator[](size_t prime) const { return limbs_[prime].get(); }
  bool has(size_t prime) const { return prime < limbs_.size() && limbs_[prime] != nullptr; }
  void release(size_t prime) {
    if (has(prime)) limbs_[prime].reset();
  }
  void take(size_t prime, Poly& other) { limbs_[prime] = std::move(other.limbs_[prime]); }

  std::unique_ptr<Resident> resident;  // in place of the limbs, if another device holds them

 private:
  friend class Ring;
  std::vector<Limb> limbs_;
};

class Ring {
 public:
  Ring(size_t degree, const std::vector<u64>& primes, const KernelSet& kernels,
       std::shared_ptr<ThreadPool> threads);
  Ring(size_t degree, const std::vector<u64>& primes, const KernelSet& kernels, size_t threads)
      : Ring(degree, primes, kernels, ThreadPool::make(threads)) {}

  size_t degree() const { return degree_; }
  size_t prime_count() const { return moduli_.size(); }
  const KernelSet& kernels() const { return *kernels_; }
  const Modulus& modulus(size_t prime) const { return moduli_[prime]; }
  ThreadPool& threads() const { return *threads_; }
  const std::shared_ptr<ThreadPool>& shared_threads() const { return threads_; }

  // The product of `factors` modulo `prime`.
  u64 product(const Primes& factors, size_t prime) const;

  const Ntt& ntt(size_t prime) const { return ntt(prime, degree_); }
  // The NTT of the subring in X^(N / size). Its output r is the value that the full NTT would
  // repeat N / size times from position r * N / size on.
  const Ntt& ntt(size_t prime, size_t size) const;

  // X -> X^galois in the NTT domain. It maps each aligned block of a power-of-two length onto one
  // such block.
  RunPermutation automorphism(u64 galois) const;

  // Both have unspecified contents.
  Limb limb() const { return pool_->take(); }
  Poly allocate(const Primes& primes) const;

  Poly copy(const Poly& poly, const Primes& primes) const;

  // The NTT of `size` signed coefficients, each at most `bound` in size, in the subring of that
  // size.
  void to_residues(u64* out, const i64* coefficients, size_t size, u64 bound, size_t prime) const;

  // Calls task(prime) for each of `primes`, in parallel.
  template <class Task>
  void for_each_prime(const Primes& primes, const Task& task) const {
    threads_->for_each(primes.size(), [&](size_t i) { task(primes[i]); });
  }

  // Calls task(group) for even shares of `primes`, in parallel. A base conversion reads its source
  // once for a whole group, which must be small enough for the results to stay in cache.
  void for_each_group(const Primes& primes, const std::function<void(const Primes&)>& task,
                      size_t most = kGroup) const;

 private:
  struct Automorphism {
    alignas(64) u64 patterns[8][8];
    std::vector<std::uint32_t> firsts;
  };
  struct LazyNtt {
    std::once_flag built;  // glibc lets a forked child start this again
    std::unique_ptr<Ntt> ntt;
  };

  size_t degree_;
  const KernelSet* kernels_;
  std::vector<Modulus> moduli_;
  std::shared_ptr<LimbPool> pool_;
  std::shared_ptr<ThreadPool> threads_;
  mutable std::vector<LazyNtt> ntts_;  // by prime, then by log size
  mutable BriefMutex automorphisms_mutex_;
  mutable std::map<u64, Automorphism> automorphisms_;
};

Primes operator+(Primes first, const Primes& second);

}  // namespace fheformer
