#include "ring/primes.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string>

namespace fheformer {

// Miller-Rabin; these bases decide every 64-bit number.
bool is_prime(u64 value) {
  constexpr u64 kBases[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37};
  if (value < 2) return false;
  for (const u64 base : kBases) {
    if (value % base == 0) return value == base;
  }
  const Modulus q(value);
  const int twos = std::countr_zero(value - 1);
  return std::ranges::all_of(kBases, [&](u64 base) {
    u64 x = q.power(base, (value - 1) >> twos);
    if (x == 1) return true;
    for (int i = 1; i < twos && x != value - 1; ++i) x = q.multiply(x, x);
    return x == value - 1;
  });
}

u64 next_ntt_prime(int bits, size_t degree, const std::vector<u64>& taken) {
  const u64 top = u64{1} << bits, step = 2 * degree;
  for (u64 candidate = top - step + 1; candidate > top / 2 && candidate < top; candidate -= step) {
    if (std::ranges::count(taken, candidate) == 0 && is_prime(candidate)) return candidate;
  }
  throw std::invalid_argument("too few " + std::to_string(bits) + "-bit primes for this ring");
}

u64 negacyclic_root(const Modulus& q, size_t degree) {
  for (u64 base = 2;; ++base) {
    const u64 root = q.power(base, (q.value - 1) / (2 * degree));
    if (q.power(root, degree) == q.value - 1) return root;
  }
}

u64 rotation_galois(u64 steps, size_t degree) {
  u64 galois = 1, base = 5;
  for (u64 rest = steps % (degree / 2); rest != 0; rest >>= 1, base *= base) {
    if ((rest & 1) != 0) galois *= base;
  }
  return galois % (2 * degree);
}

u64 inverse_galois(u64 galois, size_t degree) {
  u64 inverse = galois;  // Newton's iteration doubles the correct low bits, from three
  for (int step = 0; step < 3; ++step) inverse *= 2 - galois * inverse;
  return inverse % (2 * degree);
}

size_t reverse_bits(size_t value, int bits) {
  u64 x = value;
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
  return bits == 0 ? 0 : __builtin_bswap64(x) >> (64 - bits);
}

}  // namespace fheformer
