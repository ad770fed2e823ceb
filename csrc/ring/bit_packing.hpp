// Limbs as bytes: each residue takes exactly its prime's bit length, least significant bit first.
#pragma once

#include <span>

#include "ring/ring.hpp"

namespace fheformer {

// Both return the bytes that follow the polynomial. `unpack` throws if the bytes are too few or a
// residue is not below its prime.
std::span<std::uint8_t> pack(const Ring& ring, const Poly& poly, const Primes& primes,
                             std::span<std::uint8_t> bytes);
std::span<const std::uint8_t> unpack(const Ring& ring, Poly& poly, const Primes& primes,
                                     std::span<const std::uint8_t> bytes);

}  // namespace fheformer
