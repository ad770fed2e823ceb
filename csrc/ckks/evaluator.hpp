// Arithmetic on ciphertexts, with evaluation keys alone.
//
// An operation names the basis that it works on, and its inputs may have more primes than that.
#pragma once

#include <atomic>

#include "ckks/keys.hpp"

namespace fheformer {

// multiplier * sum of left * right  +  sum of ciphertext * slots  +  constant.
// The whole sum costs one relinearisation and one rescale.
struct Expression {
  struct Product {
    const Ciphertext *left, *right;
  };
  struct Weighted {
    const Ciphertext* ciphertext;
    Slots weights;  // one period
  };
  std::vector<Product> products = {};
  u64 multiplier = 1;
  std::vector<Weighted> weighted = {};
  Slots constant = {};
};

class Evaluator {
 public:
  Evaluator(const Context& context, const EvaluationKeys& keys);

  const Context& context() const { return *context_; }
  const Parameters& parameters() const { return context_->parameters; }
  const Ring& ring() const { return context_->ring; }
  const Device& device() const { return context_->device(); }

  // Looks a key up and counts `uses` key switches.
  const SwitchingKey& key(KeyId id, Basis basis, size_t uses = 1) const;
  size_t key_switches() const { return key_switches_; }

  // On the smaller basis; the scales must agree.
  Ciphertext add(const Ciphertext& a, const Ciphertext& b) const;

  // Evaluates on `basis` at `scale`, then divides by the top prime of `basis`. Products come out
  // at their own scale, so a `scale` of half that doubles them for free.
  Ciphertext evaluate(const Expression& expression, Basis basis, double scale) const;
  // Without products or the division: for constants, and for weights of 1 or i at x's own scale.
  Ciphertext evaluate_linear(const Expression& expression, Basis basis, double scale) const;

  // The same values at a lower level and that level's scale.
  Ciphertext lower(const Ciphertext& x, size_t level) const;
  void rescale(Ciphertext& x) const;

  Ciphertext rotate(const Ciphertext& x, i64 steps) const;
  Ciphertext conjugate(const Ciphertext& x) const;
  // real + i * imaginary, which costs no level; the scales must agree.
  Ciphertext join(const Ciphertext& real, const Ciphertext& imaginary, Basis basis) const;
  Ciphertext twice_real(const Ciphertext& x) const { return add(x, conjugate(x)); }
  Ciphertext twice_imaginary(const Ciphertext& x) const;
  // Switches x's mask with the key `id`, then applies its automorphism.
  Ciphertext switch_with(KeyId id, const Ciphertext& x, Basis basis) const;

 private:
  // The coefficients of 1, s and, if there are products, s^2.
  std::vector<Poly> expand(const Expression& expression, Basis basis, double scale) const;

  const Context* context_;
  const EvaluationKeys* keys_;
  mutable std::atomic<size_t> key_switches_ = 0;
};

}  // namespace fheformer
