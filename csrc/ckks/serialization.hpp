// The bytes of keys and ciphertexts. Their descriptions travel in the file's header.
#pragma once

#include "ckks/keys.hpp"

namespace fheformer {

// Of an output that is not shrunk: enough for values up to 2^46.
inline constexpr size_t kResponsePrimes = 2;

size_t key_size(const Parameters& parameters, KeyId id, Basis basis);
void write_key(const Context& context, const EvaluationKeys& keys, KeyId id, Bytes out);
// Throws unless the bytes are that key, and `keys` lack it.
void read_key(const Context& context, KeyId id, Basis basis, ConstBytes in, EvaluationKeys& keys);

// A ciphertext is its body, then its mask or the seed of it, on the lowest `primes` primes.
size_t ciphertext_size(const Parameters& parameters, size_t primes, bool seeded);
void write_ciphertext(const Context& context, const Ciphertext& ciphertext, size_t primes,
                      Bytes out);
// The scale is that of the level, or of level 0 for fewer primes than it has.
Ciphertext read_ciphertext(const Context& context, size_t primes, bool seeded, ConstBytes in);

}  // namespace fheformer
