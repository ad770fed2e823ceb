// From the ring's secret to the small one, and on to the exponents of a blind rotation.
//
// The key is 30 MB of masks, which are never stored: each switch expands them from their seed,
// inside the cache (Guimaraes's thesis, 2023, section 4.2.2).
#pragma once

#include "tfhe/secret.hpp"

namespace fheformer::tfhe {

// A sample modulo 2N. Its phase is the first of the `spacing` steps in which the true one lies.
struct Exponents {
  std::vector<size_t> mask;
  size_t body = 0;
};

class SwitchKey {
 public:
  static size_t size(const Parameters& parameters);
  static void write(Bytes& out, const Secret& secret, const Bits& small);
  SwitchKey(const Context& context, ConstBytes& in);

  // Every exponent is a multiple of `spacing`, a power of two.
  Exponents apply(const Lwe& x, size_t spacing = 1) const;

 private:
  const Context* context_;
  AesKey masks_;
  std::vector<std::uint32_t> bodies_;
};

}  // namespace fheformer::tfhe
