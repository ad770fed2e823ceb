// Ternary secrets, and the one function that makes RLWE samples under them.
#pragma once

#include "ring/ring.hpp"
#include "ring/uniform.hpp"
#include "rlwe/security.hpp"

namespace fheformer {

class Secret {
 public:
  // `insecure` lifts the limit on the moduli of samples, for tests on toy rings.
  static Secret generate(const Ring& ring, const Primes& primes, bool insecure);
  static Secret generate_sparse(const Ring& ring, size_t weight, const Primes& primes,
                                bool insecure);
  // Dense in X^(N / degree).
  static Secret generate_in_subring(const Ring& ring, size_t degree, const Primes& primes,
                                    bool insecure);
  Secret(const Ring& ring, SecretKind kind, std::vector<i64> coefficients, const Primes& primes,
         bool insecure);
  ~Secret();
  Secret(Secret&&) = default;
  Secret& operator=(Secret&&) = delete;

  const std::vector<i64>& coefficients() const { return coefficients_; }
  const Poly& residues() const { return residues_; }
  size_t subring_degree() const { return subring_degree_; }

  // The same secret, in a subring of the larger `ring`.
  Secret spread(const Ring& ring, const Primes& primes) const;
  // The secret s(X^galois), and the polynomial s^2, on `primes`.
  Secret conjugated(u64 galois, const Primes& primes) const;
  Poly squared(const Primes& primes) const;

  // -a * s + e, for fresh noise e. Every key and ciphertext starts here, so this is where the
  // modulus is checked against the limit for this secret.
  Poly sample(const UniformPoly& a, const Primes& primes) const;

 private:
  const Ring* ring_;
  SecretKind kind_;
  bool insecure_;
  std::vector<i64> coefficients_;
  size_t subring_degree_;  // of the smallest ring that holds it, which sets its security
  Primes primes_;
  Poly residues_;
};

}  // namespace fheformer
