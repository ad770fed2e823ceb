#include "ckks/compression.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <stdexcept>

#include "ckks/bootstrap.hpp"
#include "ring/primes.hpp"

namespace fheformer {
namespace {

constexpr double kLeastBound = 0x1p-8, kGreatestBound = 0x1p60;

size_t residue_bytes(const Parameters& parameters) {
  return (std::bit_width(parameters.low()[0]) + 7) / 8;
}

// How many coefficients of the body and of the mask decryption reads.
std::array<size_t, 2> kept(const Parameters& parameters, const OutputShape& shape) {
  return {2 * shape.period, std::max(2 * shape.period, parameters.recipe().response_degree)};
}

}  // namespace

Plaintext encode_packet(const Parameters& parameters, std::span<const double> values,
                        std::span<const double> bounds) {
  const size_t period = bounds.empty() ? 0 : values.size() / bounds.size();
  if (!std::has_single_bit(period) || period > parameters.slots() ||
      period * bounds.size() != values.size() || values.size() > parameters.degree()) {
    throw std::invalid_argument("a packet holds whole periods, up to the ring's degree in all");
  }
  const double q0 = parameters.top_value(kLowest);
  const size_t stride = parameters.slots() / period;
  Plaintext plain{std::vector<i64>(parameters.degree()), 0, static_cast<u64>(q0)};
  for (size_t input = 0; input < bounds.size(); ++input) {
    i64* first = plain.coefficients.data() + input / 2 + input % 2 * parameters.slots();
    for (size_t slot = 0; slot < period; ++slot) {
      const double sine = values[input * period + slot] / sine_gain(parameters, bounds[input]);
      if (std::isnan(sine)) throw std::invalid_argument("a value to encode is not a number");
      // The arcsine undoes EvalMod's sine in advance, so no value is bent or wraps.
      const double turns = std::asin(std::clamp(sine, -1.0, 1.0)) / (2 * std::numbers::pi);
      first[reverse_bits(slot, std::countr_zero(period)) * stride] = std::llround(turns * q0);
    }
  }
  return plain;
}

Ciphertext select_pair(const Context& context, const Ciphertext& packet, size_t pair) {
  const Ring& ring = context.ring;
  std::vector<i64> monomial(ring.degree());  // X^-pair, where X^N is -1
  monomial.at((ring.degree() - pair) % ring.degree()) = pair == 0 ? 1 : -1;
  const Limb factor = ring.limb();
  ring.to_residues(factor.get(), monomial.data(), ring.degree(), 1, 0);
  Ciphertext moved{{ring.allocate({0}), ring.allocate({0})}, kLowest, packet.scale};
  for (size_t half = 0; half < 2; ++half) {
    const u64 *left = packet.polys[half][0], *right = factor.get();
    ring.kernels().dot(moved.polys[half][0], {&left, &right, 1}, ring.degree(), ring.modulus(0));
  }
  return moved;
}

void OutputShape::validate(const Parameters& parameters) const {
  if (!std::has_single_bit(period) || period > parameters.slots() ||
      !(bound >= kLeastBound && bound <= kGreatestBound)) {
    throw std::invalid_argument("an output's period or bound is out of range");
  }
}

double OutputShape::scale(const Parameters& parameters) const {
  return parameters.top_value(kLowest) / (2 * bound);
}

size_t OutputShape::bytes(const Parameters& parameters) const {
  validate(parameters);
  const auto [body, mask] = kept(parameters, *this);
  return (body + mask) * residue_bytes(parameters);
}

Ciphertext shrink(const Evaluator& evaluator, const Ciphertext& x, const OutputShape& shape,
                  const Slots& weights) {
  const Parameters& parameters = evaluator.parameters();
  const double dropped = parameters.before_lowering(1);
  Ciphertext scaled = evaluator.evaluate({.weighted = {{&x, weights}}}, parameters.at_level(0),
                                         shape.scale(parameters) * dropped);
  while (scaled.basis.low > 1) evaluator.rescale(scaled);
  return evaluator.switch_with(kToResponseKey, scaled, kLowest);
}

void write_shrunk(const Context& context, const Ciphertext& x, const OutputShape& shape,
                  Bytes out) {
  const Ring& ring = context.ring;
  const size_t width = residue_bytes(context.parameters);
  const Limb coefficients = ring.limb();
  const auto host = context.on_host(x);
  for (size_t half = 0; half < 2; ++half) {
    ring.ntt(0).inverse(coefficients.get(), host->polys[half][0]);
    const size_t stride = ring.degree() / kept(context.parameters, shape)[half];
    for (size_t k = 0; k < ring.degree(); k += stride, out = out.subspan(width))
      std::memcpy(out.data(), coefficients.get() + k, width);
  }
}

Ciphertext read_shrunk(const Context& context, const OutputShape& shape, ConstBytes in) {
  const Ring& ring = context.ring;
  require_size(in, shape.bytes(context.parameters));
  const size_t width = residue_bytes(context.parameters);
  Ciphertext x{{ring.allocate({0}), ring.allocate({0})}, kLowest, shape.scale(context.parameters)};
  for (size_t half = 0; half < 2; ++half) {
    u64* limb = x.polys[half][0];
    std::fill_n(limb, ring.degree(), 0);
    const size_t stride = ring.degree() / kept(context.parameters, shape)[half];
    for (size_t k = 0; k < ring.degree(); k += stride, in = in.subspan(width)) {
      std::memcpy(limb + k, in.data(), width);
      if (limb[k] >= ring.modulus(0).value)
        throw std::invalid_argument("a residue is not below its prime");
    }
    ring.ntt(0).forward(limb, limb);
  }
  return x;
}

}  // namespace fheformer
