// From one ciphertext to one for each of its coefficients, as in SealPIR (Angel, Chen, Laine and
// Setty, S&P 2018). Level l parts the even multiples of 2^l from the odd ones, with one key switch.
#pragma once

#include "search/small_ring.hpp"

namespace fheformer::search {

// The automorphism of a level, which negates the odd multiples of 2^level.
inline u64 expansion_galois(size_t degree, size_t level) { return (degree >> level) + 1; }

class Expander {
 public:
  // `keys` has one for each level from 0 on.
  Expander(const SmallRing& small, ConstBytes keys);

  // Returns constants: coefficients 0, stride, ..., (count - 1) * stride of `x`. With fewer
  // `levels` than log2(degree), every coefficient from 2^levels on must be zero.
  std::vector<Pair> expand(const Pair& x, size_t levels, size_t count, size_t stride = 1) const;

 private:
  Pair mirrored(const Pair& x, size_t level) const;

  const SmallRing* small_;
  Route route_;
  std::vector<SwitchingKey> keys_;
};

// The fewest that reach so many coefficients.
size_t expansion_levels(size_t count);

}  // namespace fheformer::search
