// Multiplying an accumulator by X to minus a sample's phase.
#pragma once

#include "tfhe/key_switch.hpp"

namespace fheformer::tfhe {

// A selector for each bit of the small secret.
class RotationKey {
 public:
  static size_t size(const Parameters& parameters, Gadget gadget);
  static void write(Bytes& out, const Secret& secret, const Bits& small, Gadget gadget);
  RotationKey(const Context& context, Gadget gadget, ConstBytes& in);

  Rlwe rotate(const Rlwe& accumulator, const Exponents& by) const;

 private:
  const Context* context_;
  Gadget gadget_;
  Rows rows_;
};

// Three selectors for each pair of bits, which make one step of two (Bourse, Minelli, Minihold and
// Paillier, Crypto 2018). What they add up to serves any number of accumulators, encrypted ones
// too: the multi-value bootstrap of Guimaraes's thesis, 2023, section 4.2.1.
class UnfoldedKey {
 public:
  static size_t size(const Parameters& parameters);
  static void write(Bytes& out, const Secret& secret, const Bits& small);
  UnfoldedKey(const Context& context, ConstBytes& in);

  // Each has about twice the variance of a bootstrap with kFast.
  void rotate(std::span<Rlwe> accumulators, const Exponents& by) const;

 private:
  const Context* context_;
  Rows rows_;
};

}  // namespace fheformer::tfhe
