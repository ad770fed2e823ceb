// LWE and RLWE samples, and what can be done to them without a key. As in CKKS, the phase is the
// body plus the mask times the secret.
#pragma once

#include <span>

#include "ring/aligned.hpp"

namespace fheformer::tfhe {

using Words = LineVector<u64>;

// 2^-bits of a turn.
constexpr u64 turn(int bits) { return u64{1} << (64 - bits); }

struct Lwe {
  Words mask;
  u64 body = 0;

  // Adds factor * other.
  Lwe& add(const Lwe& other, u64 factor = 1);
  Lwe times(u64 factor) const;
  Lwe plus(u64 constant) const { return {mask, body + constant}; }
};

struct Rlwe {
  Rlwe() = default;
  explicit Rlwe(size_t degree) : body(degree), mask(degree) {}

  Words body, mask;
};

// Powers and indices count modulo twice the degree, since X^N is -1.
void add_rotated(std::span<u64> sum, std::span<const u64> poly, size_t power, u64 factor = 1);
Words automorphism(std::span<const u64> poly, size_t galois);
Rlwe rotated(const Rlwe& x, size_t power);

Lwe extract(const Rlwe& x, size_t index = 0);
// `factor` times a coefficient, as the sum of that many equal neighbours: the multi-value extract
// of Guimaraes, Borin and Aranha (TCHES 2021). Their errors are partly independent.
Lwe extract_scaled(const Rlwe& x, size_t index, i64 factor);
// Only the constant coefficient means anything.
Rlwe embed(const Lwe& x);

}  // namespace fheformer::tfhe
