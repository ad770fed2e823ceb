// The largest modulus under which an RLWE sample keeps 128 bits of security.
#pragma once

#include "simd/modulus.hpp"

namespace fheformer {

enum class SecretKind : std::uint8_t { kDense, kSparse };

// The limits for a sparse secret are those of this weight, and so hold for any greater one.
inline constexpr size_t kLeastSparseWeight = 32;

// In bits; 0 where the degree has no secure modulus on record.
int modulus_limit(SecretKind secret, size_t degree);

// Throws if a sample of `modulus_bits` under such a secret is past the limit.
void require_secure(SecretKind secret, size_t degree, double modulus_bits);

}  // namespace fheformer
