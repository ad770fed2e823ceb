#include "rlwe/security.hpp"

#include <cmath>
#include <stdexcept>
#include <string>

namespace fheformer {
namespace {

struct Limit {
  size_t degree;
  int dense;   // "Security Guidelines for Implementing Homomorphic Encryption", 2024
  int sparse;  // weight 32: Ogilvie, ePrint 2026/279
};

constexpr Limit kLimits[] = {{1 << 10, 26, 0},     {1 << 11, 53, 0},   {1 << 12, 106, 19},
                             {1 << 13, 214, 37},   {1 << 14, 430, 77}, {1 << 15, 868, 164},
                             {1 << 16, 1747, 349}, {1 << 17, 3523, 0}};

}  // namespace

int modulus_limit(SecretKind secret, size_t degree) {
  for (const Limit& limit : kLimits) {
    if (limit.degree == degree) return secret == SecretKind::kDense ? limit.dense : limit.sparse;
  }
  return 0;
}

void require_secure(SecretKind secret, size_t degree, double modulus_bits) {
  const int limit = modulus_limit(secret, degree);
  if (modulus_bits <= limit) return;
  throw std::invalid_argument(
      "a " + std::to_string(std::lround(std::ceil(modulus_bits))) + "-bit modulus under a " +
      (secret == SecretKind::kDense ? "dense" : "sparse") + " secret of degree " +
      std::to_string(degree) + " is below 128-bit security, which allows " + std::to_string(limit) +
      " bits");
}

}  // namespace fheformer
