// What both sides share: parameters, the ring and the encoder, and the ciphertext type.
#pragma once

#include <optional>

#include "bfv/context.hpp"
#include "ckks/encoder.hpp"
#include "ckks/parameters.hpp"
#include "rlwe/key_switch.hpp"
#include "tfhe/context.hpp"

namespace fheformer {

// The look-up tables run in a ring of half the degree. Throws if they cannot.
inline bfv::Parameters table_parameters(const Parameters& parameters) {
  return {parameters.log_degree() - 1, parameters.insecure()};
}

inline tfhe::Parameters tfhe_parameters(const Parameters& parameters) {
  return tfhe::Parameters(parameters.insecure());
}

class Context {
 public:
  Context(Parameters chosen, const KernelSet& kernels, size_t threads)
      : parameters(std::move(chosen)),
        ring(parameters.degree(), parameters.all_primes(), kernels, threads),
        encoder(parameters.slots()),
        tfhe_(tfhe_parameters(parameters), kernels, ring.shared_threads()) {}

  const tfhe::Context& tfhe() const { return tfhe_; }
  // Built on first use.
  const bfv::Context& tables() const {
    const std::scoped_lock lock(building_);
    if (tables_) return *tables_;
    return tables_.emplace(table_parameters(parameters), ring.kernels(), ring.shared_threads());
  }

  Parameters parameters;
  Ring ring;
  Encoder encoder;

 private:
  tfhe::Context tfhe_;
  mutable std::mutex building_;
  mutable std::optional<bfv::Context> tables_;
};

struct Ciphertext {
  Pair polys;
  Basis basis;
  double scale = 1;
  // Set on a fresh encryption, whose mask it stands for in a file.
  std::optional<Seed> seed = std::nullopt;
};

}  // namespace fheformer
