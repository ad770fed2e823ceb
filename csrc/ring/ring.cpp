#include "ring/ring.hpp"

#include <algorithm>
#include <bit>

#include "ring/primes.hpp"

namespace fheformer {

Ring::Ring(size_t degree, const std::vector<u64>& primes, const KernelSet& kernels,
           std::shared_ptr<ThreadPool> threads)
    : degree_(degree),
      kernels_(&kernels),
      moduli_(primes.begin(), primes.end()),
      pool_(std::make_shared<LimbPool>(degree)),
      threads_(std::move(threads)),
      ntts_(primes.size() * std::bit_width(degree)) {}

u64 Ring::product(const Primes& factors, size_t prime) const {
  u64 result = 1;
  for (const size_t factor : factors)
    result = moduli_[prime].multiply(result, moduli_[factor].value);
  return result;
}

const Ntt& Ring::ntt(size_t prime, size_t size) const {
  LazyNtt& lazy = ntts_[prime * std::bit_width(degree_) + std::countr_zero(size)];
  std::call_once(lazy.built, [&] {
    const Modulus& q = moduli_[prime];
    const u64 root = q.power(negacyclic_root(q, degree_), degree_ / size);
    lazy.ntt = std::make_unique<Ntt>(*kernels_, q, size, root);
  });
  return *lazy.ntt;
}

RunPermutation Ring::automorphism(u64 galois) const {
  const std::scoped_lock lock(automorphisms_mutex_);
  Automorphism& table = automorphisms_[galois];
  const int bits = std::countr_zero(degree_);
  const auto source = [&](size_t p) {
    return reverse_bits((((2 * reverse_bits(p, bits) + 1) * galois) & (2 * degree_ - 1)) / 2, bits);
  };
  for (size_t p = 8 * table.firsts.size(); p < degree_; p += 8) {
    table.firsts.push_back(static_cast<std::uint32_t>(source(p)));
    for (size_t k = 0; k < 8; ++k) table.patterns[table.firsts.back() % 8][k] = source(p + k) % 8;
  }
  return {table.firsts.data(), table.patterns};
}

void Ring::for_each_group(const Primes& primes, const std::function<void(const Primes&)>& task,
                          size_t most) const {
  const size_t round = most * threads_->size();
  const size_t count =
      std::min(primes.size(), (primes.size() + round - 1) / round * threads_->size());
  threads_->for_each(
      count,
      [&](size_t first) {
        Primes group;
        for (size_t i = first; i < primes.size(); i += count) group.push_back(primes[i]);
        task(group);
      },
      primes.size());
}

Poly Ring::allocate(const Primes& primes) const {
  Poly poly;
  poly.limbs_.resize(moduli_.size());
  for (const size_t prime : primes) poly.limbs_[prime] = limb();
  return poly;
}

Poly Ring::copy(const Poly& poly, const Primes& primes) const {
  Poly result = allocate(primes);
  for_each_prime(primes, [&](size_t prime) { std::copy_n(poly[prime], degree_, result[prime]); });
  return result;
}

void Ring::to_residues(u64* out, const i64* coefficients, size_t size, u64 bound,
                       size_t prime) const {
  const Modulus q = moduli_[prime];
  if (bound < q.value) {
    for (size_t i = 0; i < size; ++i) {
      const auto word = static_cast<u64>(coefficients[i]);
      out[i] = word + (q.value & (0 - (word >> 63)));
    }
  } else {
    for (size_t i = 0; i < size; ++i) out[i] = q.reduce(coefficients[i]);
  }
  ntt(prime, size).forward(out, out);
}

Primes operator+(Primes first, const Primes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace fheformer
