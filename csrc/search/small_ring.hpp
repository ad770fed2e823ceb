// The ring of a private search: one prime for ciphertexts and one for switching keys, and the two
// forms in which its ciphertexts travel.
#pragma once

#include "rlwe/key_switch.hpp"

namespace fheformer::search {

using Blob = std::vector<std::uint8_t>;

class SmallRing {
 public:
  // A response is scaled down to this modulus, which adds noise of deviation sqrt(degree / 18).
  static constexpr int kResponseBits = 24;

  // `is_toy` lifts the limit on the modulus, for tests.
  SmallRing(size_t degree, u64 prime, bool is_toy, const KernelSet& kernels, size_t threads);

  size_t degree() const { return ring.degree(); }
  const Modulus& modulus() const { return ring.modulus(0); }
  static Gadget gadget() { return {{{0}}, {1}}; }

  // A query is a seed and a body.
  size_t query_bytes() const { return sizeof(Seed) + packed_size({0}, primes, degree()); }
  size_t key_bytes() const { return key_size(gadget(), primes, degree()); }
  size_t response_bytes() const { return 2 * degree() * kResponseBits / 8; }

  Pair allocate() const { return {ring.allocate({0}), ring.allocate({0})}; }
  Pair read_query(ConstBytes in) const;
  // A model's response (ckks/compression.hpp): the coefficients of the body's subring of degree
  // `kept`, and then those of the mask's.
  Pair read_output(ConstBytes in, size_t kept) const;
  // Leaves `x` in coefficients.
  void write_response(Pair& x, Bytes out) const;

  const std::vector<u64> primes;
  const bool insecure;
  const Ring ring;
};

}  // namespace fheformer::search
