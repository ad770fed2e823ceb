// What both sides share: parameters, the ring, the encoder and the device, and the ciphertext type.
#pragma once

#include <optional>

#include "bfv/context.hpp"
#include "ckks/cpu_device.hpp"
#include "ckks/parameters.hpp"
#include "tfhe/context.hpp"

namespace fheformer {

// The look-up tables run in a ring of half the degree. Throws if they cannot.
inline bfv::Parameters table_parameters(const Parameters& parameters) {
  return {parameters.log_degree() - 1, parameters.insecure()};
}

inline tfhe::Parameters tfhe_parameters(const Parameters& parameters) {
  return tfhe::Parameters(parameters.insecure());
}

struct Ciphertext {
  Pair polys;
  Basis basis;
  double scale = 1;
  // Set on a fresh encryption, whose mask it stands for in a file.
  std::optional<Seed> seed = std::nullopt;
};

class Context {
 public:
  Context(Parameters chosen, const KernelSet& kernels, size_t threads,
          const DeviceMaker& make_device = make_cpu_device)
      : parameters(std::move(chosen)),
        ring(parameters.degree(), parameters.all_primes(), kernels, threads),
        encoder(parameters.slots()),
        tfhe_(tfhe_parameters(parameters), kernels, ring.shared_threads()),
        device_(make_device(ring, encoder)) {}

  // An Evaluator takes and makes ciphertexts on the device. All else works on the host.
  const Device& device() const { return *device_; }
  Ciphertext to_device(Ciphertext x) const;
  // `x` itself if it is there already, and then only as long as that lives.
  std::shared_ptr<const Ciphertext> on_host(const Ciphertext& x) const;

  const tfhe::Context& tfhe() const { return tfhe_; }
  // Built on first use.
  const bfv::Context& tables() const {
    auto& [mutex, built] = tables_.here();
    const std::scoped_lock lock(mutex);
    if (built) return *built;
    return built.emplace(table_parameters(parameters), ring.kernels(), ring.shared_threads());
  }

  Parameters parameters;
  Ring ring;
  Encoder encoder;

 private:
  struct Tables {
    std::mutex mutex;
    std::optional<bfv::Context> built;
  };

  tfhe::Context tfhe_;
  mutable Rebuildable<Tables> tables_;
  std::unique_ptr<Device> device_;
};

}  // namespace fheformer
