// Reduction modulo 1 under encryption: sin(2 pi x) as three doublings of a cosine (Han and Ki,
// CT-RSA 2020). The cosine is even, so it is a series of degree 15 in T_2 of its argument.
#pragma once

#include "ckks/evaluator.hpp"

namespace fheformer {

// Covers integer parts up to 12. With a secret of weight 32, a coefficient passes that with
// probability 2^-59, and one of a bootstrap's 2^16 with probability 2^-43.
inline constexpr double kEvalModRange = 12.5;
inline constexpr size_t kEvalModDegree = 15;

// The scale at which `eval_mod` wants x / kEvalModRange, on its first basis.
double eval_mod_input_scale(const Parameters& parameters, Basis basis);

// From x / kEvalModRange to sin(2 pi x) at exactly `scale`, kEvalModPrimes primes lower.
Ciphertext eval_mod(const Evaluator& evaluator, const Ciphertext& input, double scale);

}  // namespace fheformer
