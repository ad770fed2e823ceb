// Everything that needs the secret: encryption, decryption and making evaluation keys.
#pragma once

#include <functional>

#include "ckks/compression.hpp"
#include "tfhe/secret.hpp"

namespace fheformer {

class SecretKey {
 public:
  explicit SecretKey(const Context& context);
  // A stored key may have no bits for TFHE, and then serves only models that need none.
  SecretKey(const Context& context, std::vector<i64> coefficients,
            std::vector<i64> response_coefficients, std::vector<i64> tfhe_bits = {});

  const Context& context() const { return *context_; }
  const std::vector<i64>& coefficients() const { return secret_.coefficients(); }
  const std::vector<i64>& response_coefficients() const { return response_.coefficients(); }
  bool has_tfhe() const { return tfhe_.has_value(); }
  const tfhe::Secret& tfhe() const;

  // `values` is one period of the slots.
  Ciphertext encrypt(const Slots& values, size_t level) const;
  // Reads the lowest two primes, so values must be under 2^86 / scale.
  Slots decrypt(const Ciphertext& ciphertext, size_t period) const;
  // The small forms of both, from compression.hpp.
  Ciphertext encrypt_packet(std::span<const double> values, std::span<const double> bounds) const;
  Slots decrypt_shrunk(const Ciphertext& ciphertext, size_t period) const;

  // Calls `progress` with the number of keys made, in the plan's order.
  EvaluationKeys make_keys(const KeyPlan& plan,
                           const std::function<void(size_t)>& progress = {}) const;

 private:
  Ciphertext encrypt(const Plaintext& plain, Basis basis, double scale) const;
  std::vector<std::uint8_t> make_tfhe_key(KeyId id) const;
  // In coefficients.
  Poly phase(const Secret& secret, const Ciphertext& ciphertext, const Primes& primes) const;

  const Context* context_;
  Secret secret_, response_;
  std::optional<tfhe::Secret> tfhe_;
};

}  // namespace fheformer
