#include "search/expansion.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace fheformer::search {

size_t expansion_levels(size_t count) { return std::bit_width(std::max<size_t>(count, 1) - 1); }

Expander::Expander(const SmallRing& small, ConstBytes keys)
    : small_(&small), route_(cheapest_route(SmallRing::gadget(), small.primes)) {
  if (keys.size() % small.key_bytes() != 0 ||
      keys.size() / small.key_bytes() > expansion_levels(small.degree())) {
    throw std::invalid_argument("the keys have the wrong size");
  }
  while (!keys.empty()) {
    keys_.push_back(read_key(small.ring, SmallRing::gadget(), keys));
    keys_.back().galois = expansion_galois(small.degree(), keys_.size() - 1);
  }
}

Pair Expander::mirrored(const Pair& x, size_t level) const {
  const Ring& ring = small_->ring;
  const Addends body{.polys = {x.data(), nullptr}};
  Pair result = switch_key(ring, Decomposition(ring, x[1], route_), keys_[level], body);
  finish_switch(ring, result, route_, {0});
  return result;
}

std::vector<Pair> Expander::expand(const Pair& x, size_t levels, size_t count,
                                   size_t stride) const {
  if (levels > keys_.size()) throw std::invalid_argument("there are too few keys");
  if (count == 0 || !std::has_single_bit(stride) || count > (size_t{1} << levels) / stride)
    throw std::invalid_argument("an expansion asks for coefficients that it does not reach");
  const Ring& ring = small_->ring;
  const KernelSet& kernels = ring.kernels();
  const Modulus& q = small_->modulus();
  const size_t degree = ring.degree();

  // Each level doubles what it keeps, and the prime is odd, so that is undone exactly.
  std::vector<Pair> nodes(count);
  nodes[0] = small_->allocate();
  const u64 shrunk = q.invert(u64{1} << levels);
  for (size_t half = 0; half < 2; ++half) {
    const u64* limb = x[half][0];
    kernels.combine(nodes[0][half][0], {&limb, &shrunk, 1, q.bits}, degree, q);
  }

  const Limb shift = ring.limb();
  for (size_t level = 0; level < levels; ++level) {
    const size_t span = size_t{1} << level, step = span / stride;
    std::vector<i64> monomial(degree);
    monomial[degree - span] = -1;  // X^-span
    ring.to_residues(shift.get(), monomial.data(), degree, 1, 0);
    ring.threads().for_each(std::clamp<size_t>(step, 1, count), [&](size_t node) {
      const Pair other = mirrored(nodes[node], level);
      const bool has_odd = step > 0 && node + step < count;
      if (has_odd) nodes[node + step] = small_->allocate();
      for (size_t half = 0; half < 2; ++half) {
        u64* even = nodes[node][half][0];
        if (has_odd) {
          u64* odd = nodes[node + step][half][0];
          kernels.subtract(odd, even, other[half][0], degree, q);
          const u64 *left = odd, *right = shift.get();
          kernels.dot(odd, {&left, &right, 1}, degree, q);
        }
        kernels.add(even, even, other[half][0], degree, q);
      }
    });
  }
  return nodes;
}

}  // namespace fheformer::search
