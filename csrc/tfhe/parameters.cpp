#include "tfhe/parameters.hpp"

#include <cmath>

namespace fheformer::tfhe {
namespace {

// Measured: the error of a product through the FFT, over the product, as a variance.
constexpr double kFftVariance = 16 * 0x1p-106;

// Of a number that is uniform over a range of 2^bits.
double uniform(int bits) { return std::ldexp(1.0, 2 * bits) / 12; }

}  // namespace

Digit Gadget::digit(size_t level, double scale) const {
  u64 offset = factor(levels - 1) / 2;
  for (size_t each = 0; each < levels; ++each) offset += factor(each) << (bits - 1);
  return {offset, 64 - bits * static_cast<int>(level + 1), bits, scale};
}

double Parameters::product_variance(Gadget gadget) const {
  const auto n = static_cast<double>(degree());
  const double phase = 1 + n / 2;  // an error in the mask meets the secret's ones
  const double row = uniform(kRingNoiseBits + 1 - 64) + uniform(-8 * int{kStoredBytes}) +
                     phase * kFftVariance * uniform(0);
  const auto levels = static_cast<int>(gadget.levels);
  return 2 * levels * n * uniform(gadget.bits) * row + phase * uniform(-gadget.bits * levels) / 2;
}

double Parameters::bootstrap_variance(Gadget gadget) const {
  return static_cast<double>(small_dimension()) * product_variance(gadget);
}

double Parameters::input_variance() const {
  const auto n = static_cast<double>(degree()), small = static_cast<double>(small_dimension());
  const double keys =
      n * kSwitchDigits * (uniform(kSwitchBits) + 1.0 / 6) * uniform(kSmallNoiseBits + 1 - 32);
  const double digits = n / 2 * uniform(-kSwitchBits * int{kSwitchDigits});
  return keys + digits + (1 + small / 4) * uniform(0) / (4 * n * n);
}

}  // namespace fheformer::tfhe
