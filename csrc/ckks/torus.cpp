#include "ckks/torus.hpp"

#include <algorithm>

namespace fheformer {

tfhe::Rlwe to_torus(const Context& context, const Ciphertext& x, size_t count) {
  const Ring& ring = context.ring;
  const Limb limb = ring.limb();
  const auto host = context.on_host(x);
  tfhe::Rlwe result(count);
  for (size_t half = 0; half < 2; ++half) {
    ring.ntt(0).inverse(limb.get(), host->polys[half][0]);
    for (size_t k = 0; k < count; ++k) {
      const u128 residue = limb.get()[k * (ring.degree() / count)];
      (half == 0 ? result.body : result.mask)[k] =
          static_cast<u64>((residue << 64) / ring.modulus(0).value);
    }
  }
  return result;
}

Ciphertext from_torus(const Context& context, const tfhe::Rlwe& x) {
  const Ring& ring = context.ring;
  const u64 q0 = ring.modulus(0).value;
  Ciphertext result{{ring.allocate({0}), ring.allocate({0})}, {1, 0}};
  for (size_t half = 0; half < 2; ++half) {
    const tfhe::Words& words = half == 0 ? x.body : x.mask;
    u64* limb = result.polys[half][0];
    std::fill_n(limb, ring.degree(), 0);
    for (size_t k = 0; k < words.size(); ++k) {
      limb[k * (ring.degree() / words.size())] =
          static_cast<u64>((u128{words[k]} * q0 + tfhe::turn(1)) >> 64) % q0;
    }
    ring.ntt(0).forward(limb, limb);
  }
  return context.to_device(std::move(result));
}

}  // namespace fheformer
