// Seeded keys for hybrid key switching (Han and Ki, CT-RSA 2020).
#pragma once

#include "ring/bit_packing.hpp"
#include "rlwe/secret.hpp"

namespace fheformer {

// The primes of a key: Q, split into digits, and the special primes P.
struct Gadget {
  std::vector<Primes> digits;
  Primes specials;
  Primes unused = {};  // more factors of P, on which no route reads the key, so it has no limbs

  Primes primes() const;  // all of Q, then `specials`
};

// Digit j holds -a_j * to + e_j + P * from on its own primes, and -a_j * to + e_j on the others.
// It therefore serves any subset of Q as well. Only a seed stands for the a_j.
struct SwitchingKey {
  Gadget gadget;
  Seed seed{};
  std::vector<Poly> bodies;
  // The automorphism that follows the switch; `to` is the secret under its inverse.
  u64 galois = 1;
  DeviceCopies copies = {};
};

SwitchingKey make_switching_key(const Ring& ring, const Poly& from, const Secret& to,
                                const Gadget& gadget);

// As bytes, a key is its seed, then each digit's body. `values` are all primes, by index.
size_t key_size(const Gadget& gadget, const std::vector<u64>& values, size_t degree);
// Returns the bytes that follow the key.
Bytes write_key(const Ring& ring, const SwitchingKey& key, Bytes out);
// `in` holds at least one key, and is left with what follows it.
SwitchingKey read_key(const Ring& ring, const Gadget& gadget, ConstBytes& in);
Seed read_seed(ConstBytes in);

}  // namespace fheformer
