// Between CKKS on its lowest prime and TFHE, whose ring is a subring of ours.
#pragma once

#include "ckks/context.hpp"
#include "tfhe/samples.hpp"

namespace fheformer {

// `count` evenly spaced coefficients of each half, as fractions of the prime.
tfhe::Rlwe to_torus(const Context& context, const Ciphertext& x, size_t count);
// From a sample of any degree up to ours.
Ciphertext from_torus(const Context& context, const tfhe::Rlwe& x);

}  // namespace fheformer
