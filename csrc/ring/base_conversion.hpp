// Moving a polynomial between sets of primes (Halevi, Polyakov and Shoup, CT-RSA 2019).
#pragma once

#include <span>

#include "ring/ring.hpp"

namespace fheformer {

// A polynomial's centred representative modulo Q, the product of `source`, ready to be read
// modulo any other prime: x = sum of y_i * Q/q_i - v * Q, with v = round(sum of y_i / q_i).
class Lifted {
 public:
  struct Request {
    const Poly* poly;
    Primes source;
    Primes divisors = {};  // the polynomial is first divided by these, modulo Q
  };
  // Lifts all of `requests` in one parallel pass.
  static std::vector<Lifted> make(const Ring& ring, const std::vector<Request>& requests);

  // factor * x modulo `prime`, as sums that only that prime's `Ntt::forward_sums` can read.
  struct Target {
    u64* out;
    size_t prime;
    u64 factor = 1;
  };
  void convert(std::span<const Target> targets) const;

 private:
  Lifted(const Ring& ring, Primes source);
  u64 cofactor(size_t index, size_t prime) const;

  const Ring* ring_;
  Primes source_;
  std::vector<Limb> terms_;  // each y_i, then v; coefficients in operand form
};

// Divides each polynomial by the product of `dropped`, rounding to nearest, and leaves it
// with the limbs `kept`. It is first divided by `divisors` exactly, modulo all of those.
void divide_and_round(const Ring& ring, std::span<Poly> polys, const Primes& kept,
                      const Primes& dropped, const Primes& divisors = {});

}  // namespace fheformer
