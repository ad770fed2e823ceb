// Primes that have a negacyclic NTT, and their roots of unity.
#pragma once

#include <vector>

#include "simd/modulus.hpp"

namespace fheformer {

bool is_prime(u64 value);

// The largest prime under 2^bits that is 1 modulo 2 * degree and not in `taken`. Primes just
// under a power of two make rejection in uniform sampling rare.
u64 next_ntt_prime(int bits, size_t degree, const std::vector<u64>& taken);

// A root of X^degree + 1. The choice is fixed, since stored keys are in the NTT domain.
u64 negacyclic_root(const Modulus& q, size_t degree);

// X -> X^galois with this exponent moves slot j + steps to slot j, in CKKS and in BFV.
u64 rotation_galois(u64 steps, size_t degree);
u64 inverse_galois(u64 galois, size_t degree);

size_t reverse_bits(size_t value, int bits);

}  // namespace fheformer
