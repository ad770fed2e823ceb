#include "tfhe/blind_rotation.hpp"

#include <algorithm>
#include <array>

namespace fheformer::tfhe {
namespace {

constexpr size_t kCases = 3;  // of a pair, in binary: 1, 2 and 3
constexpr size_t kFastRows = 2 * kFast.levels;

size_t rotation_rows(const Parameters& parameters, Gadget gadget) {
  return parameters.small_dimension() * 2 * gadget.levels;
}

size_t unfolded_rows(const Parameters& parameters) {
  return parameters.small_dimension() / 2 * kCases * kFastRows;
}

}  // namespace

size_t RotationKey::size(const Parameters& parameters, Gadget gadget) {
  return rows_size(parameters, rotation_rows(parameters, gadget));
}

void RotationKey::write(Bytes& out, const Secret& secret, const Bits& small, Gadget gadget) {
  secret.write_selectors(out, small, gadget);
}

RotationKey::RotationKey(const Context& context, Gadget gadget, ConstBytes& in)
    : context_(&context),
      gadget_(gadget),
      rows_(context, rotation_rows(context.parameters, gadget), in) {}

Rlwe RotationKey::rotate(const Rlwe& accumulator, const Exponents& by) const {
  const size_t each = 2 * gadget_.levels, count = by.mask.size();
  Rlwe x = rotated(accumulator, -by.body);
  for (size_t i = 0; i < count; ++i) {
    rotate_if(*context_, x, -by.mask[i], gadget_, rows_.at(i * each),
              i + 1 < count ? rows_.at((i + 1) * each) : nullptr);
  }
  return x;
}

size_t UnfoldedKey::size(const Parameters& parameters) {
  return rows_size(parameters, unfolded_rows(parameters));
}

void UnfoldedKey::write(Bytes& out, const Secret& secret, const Bits& small) {
  const std::vector<i64>& bits = small.values();
  std::vector<i64> cases(bits.size() / 2 * kCases);
  for (size_t pair = 0; pair < bits.size() / 2; ++pair) {
    const i64 first = bits[2 * pair], second = bits[2 * pair + 1], both = first * second;
    std::ranges::copy(std::array{first - both, second - both, both}, &cases[pair * kCases]);
  }
  secret.write_selectors(out, Bits(std::move(cases)), kFast);
}

UnfoldedKey::UnfoldedKey(const Context& context, ConstBytes& in)
    : context_(&context), rows_(context, unfolded_rows(context.parameters), in) {}

void UnfoldedKey::rotate(std::span<Rlwe> accumulators, const Exponents& by) const {
  const size_t n = context_->degree();
  for (Rlwe& x : accumulators) x = rotated(x, -by.body);
  Words one(n), change(n), changes(kCases * n);
  one[0] = 1;
  const Rows step(*context_, kFastRows);
  for (size_t pair = 0; pair < by.mask.size() / 2; ++pair) {
    const size_t first = by.mask[2 * pair], second = by.mask[2 * pair + 1];
    const size_t powers[kCases] = {first, second, first + second};
    const u64 *left[kCases], *right[kCases];
    for (size_t k = 0; k < kCases; ++k) {
      context_->kernels().rotated_difference(change.data(), one.data(), -powers[k] % (2 * n), n);
      context_->forward_small(&changes[k * n], change.data());
      left[k] = &changes[k * n];
    }
    for (size_t at = 0; at < 2 * kFastRows * n; at += n) {
      for (size_t k = 0; k < kCases; ++k) right[k] = rows_.at((pair * kCases + k) * kFastRows) + at;
      context_->kernels().sum_products(step.at(0) + at, {left, right, kCases}, n);
    }
    for (Rlwe& x : accumulators)
      add_product(*context_, x, {x.body.data(), x.mask.data()}, kFast, step.at(0));
  }
}

}  // namespace fheformer::tfhe
