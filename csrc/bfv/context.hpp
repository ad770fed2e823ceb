// The ring of the look-up tables, and how its plaintexts hold slots.
#pragma once

#include "bfv/parameters.hpp"

namespace fheformer::bfv {

// There are two rows of N / 2 slots. Slot j of the first is the plaintext's value at root^(5^j),
// and of the second at root^(-5^j).
class Context {
 public:
  Context(Parameters chosen, const KernelSet& kernels, std::shared_ptr<ThreadPool> threads);

  // The slot that lies `steps` further along its row.
  size_t along(size_t slot, size_t steps) const {
    const size_t row = parameters.degree() / 2;
    return (slot & row) | ((slot + steps) & (row - 1));
  }
  // What X^power is in a slot.
  u64 monomial(size_t slot, size_t power) const {
    return powers_[exponents_[slot] * power & (powers_.size() - 1)];
  }

  // The centred coefficients of the plaintext with factor * value(slot) in each slot.
  template <class Value>
  std::vector<i64> encode(const Value& value, u64 factor) const {
    const Limb limb = ring.limb();
    for (size_t slot = 0; slot < positions_.size(); ++slot)
      limb.get()[positions_[slot]] = value(slot);
    return interpolate(limb.get(), factor);
  }
  // A plaintext's share of a ciphertext's body.
  Poly phase(const std::vector<i64>& plaintext, size_t primes) const;

  const Modulus& plain_modulus() const { return ring.modulus(kPlainPrime); }

  Parameters parameters;
  Ring ring;

 private:
  std::vector<i64> interpolate(u64* values, u64 factor) const;

  std::vector<std::uint32_t> powers_, exponents_, positions_;
};

inline i64 centred(u64 residue) {
  return static_cast<i64>(residue > kPlainModulus / 2 ? residue - kPlainModulus : residue);
}

}  // namespace fheformer::bfv
