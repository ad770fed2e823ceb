// What both sides share: parameters, the ring and the encoder, and the ciphertext type.
#pragma once

#include <optional>

#include "ckks/encoder.hpp"
#include "ckks/parameters.hpp"
#include "rlwe/key_switch.hpp"

namespace fheformer {

struct Context {
  Context(Parameters chosen, const KernelSet& kernels, size_t threads)
      : parameters(std::move(chosen)),
        ring(parameters.degree(), parameters.all_primes(), kernels, threads),
        encoder(parameters.slots()) {}

  Parameters parameters;
  Ring ring;
  Encoder encoder;
};

struct Ciphertext {
  Pair polys;
  Basis basis;
  double scale = 1;
  // Set on a fresh encryption, whose mask it stands for in a file.
  std::optional<Seed> seed = std::nullopt;
};

}  // namespace fheformer
