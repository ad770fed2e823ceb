// The one parameter set of the look-up tables, and its toy versions. docs/architecture.md derives
// the sizes. The ring's primes, in order:
//
//   3 of 45 bits | 16 of 34, one for each squaring | 1 for the packing | P | samples | plaintexts
#pragma once

#include "rlwe/switching_key.hpp"

namespace fheformer::bfv {

inline constexpr u64 kPlainModulus = 65537;
inline constexpr int kLogDegree = 15;  // the largest ring that has a slot for each coefficient

inline constexpr size_t kLeafPrimes = 3, kTopPrimes = 20;
inline constexpr size_t kSamplePrime = 23, kPlainPrime = 24;  // indices
inline constexpr size_t kSampleDigits = 13;                   // in base 4

// In the order of a file. The last is the first of kSampleDigits keys.
enum class Key : std::uint8_t {
  kRelinearize,
  kBaby,
  kGiant,
  kFlip,
  kWideBaby,
  kWideGiant,
  kPacking,
  kToSamples,
};
inline constexpr size_t kKeys = static_cast<size_t>(Key::kToSamples) + kSampleDigits;

const std::vector<u64>& all_primes();
Primes first_primes(size_t count);
// A key for more primes also serves fewer.
Gadget gadget(size_t primes);
Gadget gadget(Key key);

class Parameters {
 public:
  // Any degree but 2^15 must be marked `insecure`.
  Parameters(int log_degree, bool insecure);

  size_t degree() const { return size_t{1} << log_degree_; }
  bool insecure() const { return insecure_; }
  // Of the secret that values are under before and after a look-up.
  size_t sample_degree() const { return degree() / 32; }
  // Slots to coefficients first mixes within blocks of this many slots of both rows, then across.
  size_t block() const { return size_t{1} << (log_degree_ / 2 - 1); }
  // How far a key rotates the two rows of slots.
  size_t steps(Key key) const;
  u64 galois(Key key) const;

  // Deviations, in residues of the plaintext modulus: of the switch to the samples' secret, and of
  // that and the rounding which starts a look-up.
  double switch_noise() const;
  double input_noise() const;

  size_t key_bytes() const;
  static size_t key_limbs();

 private:
  int log_degree_;
  bool insecure_;
};

}  // namespace fheformer::bfv
