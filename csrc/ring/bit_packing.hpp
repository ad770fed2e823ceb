// Limbs as bytes: each residue takes exactly its prime's bit length, least significant bit first.
#pragma once

#include <span>

#include "ring/ring.hpp"

namespace fheformer {

using Bytes = std::span<std::uint8_t>;
using ConstBytes = std::span<const std::uint8_t>;

void require_size(ConstBytes bytes, size_t expected);

// `values` are all primes, by index.
size_t packed_size(const Primes& primes, const std::vector<u64>& values, size_t degree);
// Both return the bytes that follow the polynomial. `unpack` throws if the bytes are too few or a
// residue is not below its prime.
Bytes pack(const Ring& ring, const Poly& poly, const Primes& primes, Bytes bytes);
ConstBytes unpack(const Ring& ring, Poly& poly, const Primes& primes, ConstBytes bytes);

}  // namespace fheformer
