// A client's matrix A times a server's W, with all encrypted arithmetic done before A is known
// (NEXUS: Zhang et al., NDSS 2025, section 4.1). In order, with S and C the two secrets:
//
//   server   encrypt_weights   Enc_S(W), once for all clients
//   client   prepare           Enc_C(Enc_S(U W)), for a random U
//   server   strip             Enc_C(U W)
//   client   mask              A - U
//   server   multiply          (A - U) W + Enc_C(U W), which is Enc_C(A W)
//
// U is uniform modulo q, so A - U is a true one-time pad. The noise of Enc_S(W) grows by as much as
// q in the product, so it lives modulo q * p, and the product is divided by p.
#pragma once

#include "ckks/serialization.hpp"

namespace fheformer {

// One party. Rows of a product lie side by side in the coefficients.
class OfflineProduct {
 public:
  struct Shape {
    size_t rows, inputs, outputs;
  };
  using Blob = std::vector<std::uint8_t>;
  using Matrix = std::vector<i64>;  // row by row

  static constexpr size_t kDegree = 1 << 12;
  static constexpr int kProductBits = 46;  // larger entries of A W wrap around

  // Each side of the shape is from 1 to kDegree.
  OfflineProduct(Shape shape, const KernelSet& kernels, size_t threads);

  Blob encrypt_weights(std::span<const i64> weights);
  Blob strip(ConstBytes prepared) const;
  Blob multiply(ConstBytes stripped, ConstBytes masked) const;

  // Draws a new U, which the next call of `mask` uses up.
  Blob prepare(ConstBytes encrypted_weights);
  Blob mask(std::span<const i64> inputs);
  Matrix decrypt(ConstBytes product) const;

 private:
  size_t rows_each() const { return kDegree / shape_.outputs; }
  size_t ciphertexts() const { return (shape_.rows + rows_each() - 1) / rows_each(); }
  // The seed, and then `count` polynomials on `primes`.
  std::pair<Seed, std::vector<Poly>> read(ConstBytes in, size_t count, const Primes& primes) const;
  Blob write(const Seed& seed, std::span<const Poly> polys, const Primes& primes) const;
  Poly expand(const UniformPoly& uniform, const Primes& primes) const;
  void add_product(Poly& sum, const Poly& a, const Poly& b, const Primes& primes) const;
  // Row r is the sum over i of U[r, i] * polys[i].
  std::vector<Poly> times_pad(std::span<const Poly> polys) const;

  Shape shape_;
  Ring ring_;
  Secret secret_;
  std::vector<u64> weights_, pad_;  // modulo q, each row padded to whole vectors
};

}  // namespace fheformer
