#include "simd/modulus.hpp"

#include <bit>

namespace fheformer {

Modulus::Modulus(u64 prime)
    : value(prime),
      bits(static_cast<int>(std::bit_width(prime))),
      reciprocal(1.0 / static_cast<double>(prime)),
      one(factor(1)),
      two_to_52(factor(power(2, 52))),
      two_to_64(factor(power(2, 64))) {}

u64 Modulus::add(u64 a, u64 b) const { return a + b >= value ? a + b - value : a + b; }

u64 Modulus::negate(u64 a) const { return a == 0 ? 0 : value - a; }

u64 Modulus::multiply(u64 a, u64 b) const { return static_cast<u64>(u128{a} * b % value); }

u64 Modulus::power(u64 base, u64 exponent) const {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

u64 Modulus::invert(u64 a) const { return power(a, value - 2); }

u64 Modulus::reduce(i64 a) const {
  const u64 size = a < 0 ? 0 - static_cast<u64>(a) : static_cast<u64>(a);
  u64 rest = size - static_cast<u64>((u128{size} * one.quotient) >> 64) * value;
  if (rest >= value) rest -= value;
  return a < 0 ? negate(rest) : rest;
}

ShoupFactor Modulus::factor(u64 a) const { return {a, static_cast<u64>((u128{a} << 64) / value)}; }

}  // namespace fheformer
