#include "bfv/samples.hpp"

#include <algorithm>
#include <stdexcept>

namespace fheformer::bfv {

void require_residues(std::span<const u64> values, size_t count, u64 modulus) {
  if (values.size() != count || std::ranges::any_of(values, [&](u64 x) { return x >= modulus; }))
    throw std::invalid_argument("an array has the wrong length, or a residue past its modulus");
}

Coefficients::Coefficients(const Ring& ring, const Pair& pair, size_t prime)
    : modulus(ring.modulus(prime).value) {
  const Limb limb = ring.limb();
  for (size_t half = 0; half < 2; ++half) {
    ring.ntt(prime).inverse(limb.get(), pair[half][prime]);
    polys[half].assign(limb.get(), limb.get() + ring.degree());
  }
}

Pair Coefficients::transformed(const Ring& ring, size_t prime) const {
  Pair pair{ring.allocate({prime}), ring.allocate({prime})};
  for (size_t half = 0; half < 2; ++half) {
    u64* limb = pair[half][prime];
    for (size_t k = 0; k < ring.degree(); ++k)
      limb[k] = switch_modulus(polys[half][k], modulus, ring.modulus(prime).value);
    ring.ntt(prime).forward(limb, limb);
  }
  return pair;
}

void Samples::append(const Coefficients& x, size_t count, size_t n) {
  const size_t start = masks.size(), degree = x.polys[1].size(), stride = degree / n;
  masks.resize(start + degree);
  for (size_t k = 0; k < degree; ++k) {
    const size_t place = start + k % stride * n + k / stride;
    masks[place] = x.polys[1][k];
    if (k >= count) continue;
    bodies.push_back(x.polys[0][k]);
    places.push_back(place);
  }
}

}  // namespace fheformer::bfv
