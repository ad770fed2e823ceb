// Reduction modulo 1 under encryption: sin(2 pi x) as doublings of a cosine (Han and Ki,
// CT-RSA 2020). The cosine is even, so it is a series in T_2 of its argument.
#pragma once

#include "ckks/evaluator.hpp"

namespace fheformer {

// The scale at which `eval_mod` wants x / range, on its first basis.
double eval_mod_input_scale(const Parameters& parameters, Basis basis);

// From x / range to sin(2 pi x) at exactly `scale`, `eval_mod_primes` lower.
Ciphertext eval_mod(const Evaluator& evaluator, const Ciphertext& input, double scale);

}  // namespace fheformer
