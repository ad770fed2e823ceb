#include "tfhe/samples.hpp"

#include <cstdlib>

namespace fheformer::tfhe {

Lwe& Lwe::add(const Lwe& other, u64 factor) {
  mask.resize(other.mask.size());
  for (size_t i = 0; i < mask.size(); ++i) mask[i] += factor * other.mask[i];
  body += factor * other.body;
  return *this;
}

Lwe Lwe::times(u64 factor) const { return Lwe{}.add(*this, factor); }

void add_rotated(std::span<u64> sum, std::span<const u64> poly, size_t power, u64 factor) {
  const size_t n = poly.size(), shift = power % n;
  if (power / n % 2 == 1) factor = -factor;
  for (size_t i = 0; i < shift; ++i) sum[i] -= factor * poly[n - shift + i];
  for (size_t i = shift; i < n; ++i) sum[i] += factor * poly[i - shift];
}

Words automorphism(std::span<const u64> poly, size_t galois) {
  const size_t n = poly.size();
  Words image(n);
  for (size_t i = 0, power = 0; i < n; ++i, power += galois)
    image[power & (n - 1)] = (power & n) == 0 ? poly[i] : -poly[i];
  return image;
}

Rlwe rotated(const Rlwe& x, size_t power) {
  Rlwe result(x.body.size());
  add_rotated(result.body, x.body, power);
  add_rotated(result.mask, x.mask, power);
  return result;
}

Lwe extract(const Rlwe& x, size_t index) {
  const size_t n = x.body.size();
  const auto at = [n](const Words& poly, size_t i) {
    return (i & n) == 0 ? poly[i & (n - 1)] : -poly[i & (n - 1)];
  };
  Lwe result{Words(n), at(x.body, index)};
  for (size_t i = 0; i < n; ++i) result.mask[i] = at(x.mask, index - i);
  return result;
}

Lwe extract_scaled(const Rlwe& x, size_t index, i64 factor) {
  const auto count = static_cast<size_t>(std::abs(factor));
  Lwe sum{Words(x.body.size())};
  for (size_t k = 0; k < count; ++k)
    sum.add(extract(x, index + k - count / 2), factor < 0 ? -1 : 1);
  return sum;
}

Rlwe embed(const Lwe& x) {
  Rlwe result(x.mask.size());
  result.body[0] = x.body;
  result.mask = automorphism(x.mask, 2 * x.mask.size() - 1);
  return result;
}

}  // namespace fheformer::tfhe
