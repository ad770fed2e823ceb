// Arithmetic on BFV ciphertexts.
//
// With t the plaintext modulus, t * (body + mask * s) is a small polynomial v modulo Q, and v is
// the plaintext times a known factor modulo t. So t times a tensor product is again a ciphertext,
// with no second basis (Kim, Polyakov and Zucca, Asiacrypt 2021), dividing by a prime shrinks v,
// and leaving primes out changes nothing. Key switches are those of CKKS.
#pragma once

#include "bfv/keys.hpp"

namespace fheformer::bfv {

struct Ciphertext {
  Pair polys;
  size_t primes = 0;
  u64 factor = 1;
};

class Evaluator {
 public:
  // Both must outlive this.
  Evaluator(const Context& context, const Keys& keys);

  const Context& context() const { return *context_; }
  const Ring& ring() const { return context_->ring; }

  Ciphertext copy(const Ciphertext& x) const;
  // On one prime more than `primes`, by which it then divides.
  Ciphertext multiply(const Ciphertext& a, const Ciphertext& b, size_t primes) const;
  // From the coefficients of 1, s and s^2 on `primes`, to a ciphertext on the first `kept`.
  Ciphertext relinearize(const std::array<Poly, 3>& terms, size_t primes, size_t kept,
                         u64 factor) const;
  // Rotates the rows, or swaps them.
  Ciphertext move(const Ciphertext& x, Key key) const;
  // Both have the same primes and factor.
  void add(Ciphertext& sum, const Ciphertext& x) const;
  // The plaintext already has x's factor.
  void add_plain(Ciphertext& x, const std::vector<i64>& plaintext) const;
  void rescale(Ciphertext& x, size_t kept) const;

  // The slots repeat the samples' secret.
  Ciphertext packed_secret() const;
  // From the ring's secret, on any modulus, to the samples' secret and prime.
  Coefficients to_samples(const Coefficients& x) const;

 private:
  const Context* context_;
  const Keys* keys_;
};

}  // namespace fheformer::bfv
