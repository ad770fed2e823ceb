#include "ckks/context.hpp"

namespace fheformer {

Ciphertext Context::to_device(Ciphertext x) const {
  for (Poly& poly : x.polys) poly = device_->upload(std::move(poly), parameters.primes(x.basis));
  return x;
}

std::shared_ptr<const Ciphertext> Context::on_host(const Ciphertext& x) const {
  Pair polys;
  for (size_t half = 0; half < 2; ++half) {
    std::optional<Poly> copy = device_->download(x.polys[half], parameters.primes(x.basis));
    if (!copy) return {std::shared_ptr<void>(), &x};
    polys[half] = std::move(*copy);
  }
  return std::make_shared<Ciphertext>(Ciphertext{std::move(polys), x.basis, x.scale, x.seed});
}

}  // namespace fheformer
