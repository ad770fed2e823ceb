#include "ckks/encoder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "ring/primes.hpp"

namespace fheformer {

void Plaintext::to_runs(u64* out, const Ring& ring, size_t prime) const {
  const size_t size = coefficients.size();
  ring.to_residues(out, coefficients.data(), size, bound, prime);
  if (shift == 0) return;
  const Modulus& q = ring.modulus(prime);
  const u64 factor = q.power(2, shift);
  for (size_t i = 0; i < size; ++i) out[i] = q.multiply(out[i], factor);
}

void expand_runs(u64* out, const u64* runs, size_t run_length, size_t start, size_t length) {
  const int shift = std::countr_zero(run_length);
  if (run_length >= 4) {
    const size_t step = std::min(run_length, length);
    for (size_t x = 0; x < length; x += step)
      std::fill_n(out + x, step, runs[(start + x) >> shift]);
  } else {
    for (size_t x = 0; x < length; ++x) out[x] = runs[(start + x) >> shift];
  }
}

Encoder::Encoder(size_t slots) : twiddles_(slots) {
  for (size_t half = 1; half < slots; half *= 2) {
    const size_t order = 8 * half;
    for (size_t j = 0, power = 1; j < half; ++j, power = power * 5 % order) {
      const double turn = static_cast<double>(power) / static_cast<double>(order);
      twiddles_[half + j] = std::polar(1.0, 2 * std::numbers::pi * turn);
    }
  }
}

Plaintext Encoder::encode(Slots values, double scale) const {
  const size_t period = values.size();
  if (!std::has_single_bit(period) || period > twiddles_.size()) {
    throw std::invalid_argument("a plaintext's period must be a power of two up to the slot count");
  }
  for (size_t half = period / 2; half >= 1; half /= 2) {
    for (size_t block = 0; block < period; block += 2 * half) {
      for (size_t j = 0; j < half; ++j) {
        const Complex a = values[block + j], b = values[block + half + j];
        values[block + j] = a + b;
        values[block + half + j] = times(a - b, std::conj(twiddle(half, j)));
      }
    }
  }

  double factor = scale / static_cast<double>(period), largest = 0, poison = 0;
  for (const Complex value : values) {
    largest = std::max({largest, std::abs(value.real()), std::abs(value.imag())});
    poison += 0 * value.real() + 0 * value.imag();  // max() lets NaN through
  }
  largest *= std::abs(factor);
  if (!std::isfinite(largest + poison))
    throw std::invalid_argument("a value to encode is not finite");

  Plaintext plain{std::vector<i64>(2 * period)};
  plain.shift = largest < 0x1p62 ? 0 : std::ilogb(largest) - 61;
  plain.bound = static_cast<u64>(std::ldexp(largest, -plain.shift)) + 1;
  factor = std::ldexp(factor, -plain.shift);
  const auto nearest = [factor](double x) {
    return static_cast<i64>(x * factor + std::copysign(0.5, x * factor));
  };
  const int bits = std::countr_zero(period);
  for (size_t k = 0; k < period; ++k) {
    const Complex value = values[reverse_bits(k, bits)];
    plain.coefficients[k] = nearest(value.real());
    plain.coefficients[period + k] = nearest(value.imag());
  }
  return plain;
}

Slots Encoder::decode(std::span<const double> coefficients) const {
  const size_t period = coefficients.size() / 2;
  const int bits = std::countr_zero(period);
  Slots values(period);
  for (size_t k = 0; k < period; ++k) {
    values[reverse_bits(k, bits)] = {coefficients[k], coefficients[period + k]};
  }
  for (size_t half = 1; half < period; half *= 2) {
    for (size_t block = 0; block < period; block += 2 * half) {
      for (size_t j = 0; j < half; ++j) {
        const Complex a = values[block + j], b = times(values[block + half + j], twiddle(half, j));
        values[block + j] = a + b;
        values[block + half + j] = a - b;
      }
    }
  }
  return values;
}

}  // namespace fheformer
