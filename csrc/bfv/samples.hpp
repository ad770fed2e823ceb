// Ciphertexts in coefficients, and the LWE samples that those hold.
#pragma once

#include <array>
#include <span>

#include "rlwe/key_switch.hpp"

namespace fheformer::bfv {

// Throws unless there are `count` values, each below `modulus`.
void require_residues(std::span<const u64> values, size_t count, u64 modulus);

// The residue modulo `to` that is nearest to the same share of a turn.
inline u64 switch_modulus(u64 residue, u64 from, u64 to) {
  return static_cast<u64>((u128{residue} * to + from / 2) / from) % to;
}

// A body and a mask on one modulus.
struct Coefficients {
  Coefficients() = default;
  Coefficients(const Ring& ring, const Pair& pair, size_t prime);

  // In the NTT domain of `prime`, to which the modulus is first switched.
  Pair transformed(const Ring& ring, size_t prime) const;

  std::array<std::vector<u64>, 2> polys;
  u64 modulus = 0;
};

// Modulo the samples' prime. Sample i has the phase bodies[i] + (mask * secret)[c], in the ring of
// n coefficients, where places[i] is c plus the index at which that mask starts.
struct Samples {
  // Takes the first `count` coefficients of a ciphertext whose secret is in that subring.
  void append(const Coefficients& x, size_t count, size_t n);

  std::vector<u64> masks, bodies, places;
};

}  // namespace fheformer::bfv
