#include "ckks/encoder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "ring/primes.hpp"

namespace fheformer {
namespace {

// Real and imaginary parts lie apart, so that this vectorises.
void butterflies(double* __restrict real, double* __restrict imaginary, const double* cosines,
                 const double* sines, size_t half) {
  for (size_t j = 0; j < half; ++j) {
    const double x = real[j] - real[half + j], y = imaginary[j] - imaginary[half + j];
    real[j] += real[half + j];
    imaginary[j] += imaginary[half + j];
    real[half + j] = x * cosines[j] + y * sines[j];
    imaginary[half + j] = y * cosines[j] - x * sines[j];
  }
}

}  // namespace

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

Encoder::Encoder(size_t slots) : cosines_(slots), sines_(slots), reversed_(slots) {
  for (size_t k = 0; k < slots; ++k)
    reversed_[k] = static_cast<std::uint32_t>(reverse_bits(k, std::countr_zero(slots)));
  for (size_t half = 1; half < slots; half *= 2) {
    const size_t order = 8 * half;
    for (size_t j = 0, power = 1; j < half; ++j, power = power * 5 % order) {
      const double turn = static_cast<double>(power) / static_cast<double>(order);
      cosines_[half + j] = std::cos(2 * std::numbers::pi * turn);
      sines_[half + j] = std::sin(2 * std::numbers::pi * turn);
    }
  }
}

Plaintext Encoder::encode(const Slots& values, double scale) const {
  const size_t period = values.size();
  if (!std::has_single_bit(period) || period > cosines_.size()) {
    throw std::invalid_argument("a plaintext's period must be a power of two up to the slot count");
  }
  std::vector<double> parts(2 * period);
  double *real = parts.data(), *imaginary = real + period;
  for (size_t k = 0; k < period; ++k) {
    real[k] = values[k].real();
    imaginary[k] = values[k].imag();
  }
  const auto stage = [&](auto half) {
    for (size_t block = 0; half < period && block < period; block += 2 * half)
      butterflies(real + block, imaginary + block, &cosines_[half], &sines_[half], half);
  };
  for (size_t half = period / 2; half > 2; half /= 2) stage(half);
  stage(std::integral_constant<size_t, 2>{});
  stage(std::integral_constant<size_t, 1>{});

  // As integers, sizes keep their order, and infinities and NaNs come last.
  u64 top = 0;
  for (const double part : parts) top = std::max(top, std::bit_cast<u64>(std::abs(part)));
  double factor = scale / static_cast<double>(period), largest = std::bit_cast<double>(top);
  largest *= std::abs(factor);
  if (!std::isfinite(largest)) throw std::invalid_argument("a value to encode is not finite");

  Plaintext plain{std::vector<i64>(2 * period)};
  plain.shift = largest < 0x1p62 ? 0 : std::ilogb(largest) - 61;
  plain.bound = static_cast<u64>(std::ldexp(largest, -plain.shift)) + 1;
  factor = std::ldexp(factor, -plain.shift);
  const auto nearest = [factor](double x) {
    return static_cast<i64>(x * factor + std::copysign(0.5, x * factor));
  };
  const int spare = std::countr_zero(reversed_.size() / period);
  for (size_t k = 0; k < period; ++k) {
    plain.coefficients[k] = nearest(real[reversed_[k] >> spare]);
    plain.coefficients[period + k] = nearest(imaginary[reversed_[k] >> spare]);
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
