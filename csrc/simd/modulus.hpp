// A prime below 2^50 with the constants that the kernel sets reduce by, and scalar arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fheformer {

using u64 = std::uint64_t;
using i64 = std::int64_t;
using u128 = __uint128_t;
using i128 = __int128_t;
using std::size_t;

// Leaves two spare bits in an IFMA lane and three in a double's mantissa.
inline constexpr int kMaxPrimeBits = 50;

// A constant factor with floor(value * 2^64 / q), for Shoup's multiplication.
struct ShoupFactor {
  u64 value;
  u64 quotient;
};

struct Modulus {
  explicit Modulus(u64 prime);

  // Arguments are in [0, q), except that `multiply` and `reduce` take any word.
  u64 add(u64 a, u64 b) const;
  u64 negate(u64 a) const;
  u64 multiply(u64 a, u64 b) const;
  u64 power(u64 base, u64 exponent) const;
  u64 invert(u64 a) const;
  u64 reduce(i64 a) const;
  ShoupFactor factor(u64 a) const;

  u64 value;
  int bits;
  double reciprocal;
  ShoupFactor one;
  ShoupFactor two_to_52;
  ShoupFactor two_to_64;
};

}  // namespace fheformer
