// The binary secret of the ring, and all that makes samples under it.
#pragma once

#include "ring/random.hpp"
#include "tfhe/rows.hpp"

namespace fheformer::tfhe {

// Zeros and ones, wiped when they go.
class Bits {
 public:
  explicit Bits(size_t size) : values_(SecretRandom().binary(size)) {}
  explicit Bits(std::vector<i64> values);
  // The lowest first.
  static Bits of(u64 value, size_t count);
  ~Bits() { wipe(values_.data(), values_.size() * sizeof(i64)); }
  Bits(Bits&&) = default;
  Bits& operator=(Bits&&) = delete;

  const std::vector<i64>& values() const { return values_; }
  std::span<const u64> words() const {
    return {reinterpret_cast<const u64*>(values_.data()), values_.size()};
  }

 private:
  std::vector<i64> values_;
};

class Secret {
 public:
  explicit Secret(const Context& context) : Secret(context, Bits(context.degree())) {}
  Secret(const Context& context, Bits bits);
  ~Secret() { wipe(spectrum_.data(), spectrum_.size() * sizeof(u64)); }
  Secret(Secret&&) = default;
  Secret& operator=(Secret&&) = delete;

  const Context& context() const { return *context_; }
  const Bits& bits() const { return bits_; }

  // Exactly.
  Words times(std::span<const u64> poly) const;

  Lwe encrypt(u64 phase) const;
  u64 phase(const Lwe& x) const;

  // These three fill the start of `out`, and leave the rest in it.
  // `message` adds a row's message to its body.
  void write_rows(Bytes& out, size_t count,
                  const std::function<void(size_t, std::span<u64>)>& message) const;
  // Rows of each polynomial times each of the gadget's factors. The polynomials are wiped.
  void write_multiples(Bytes& out, std::vector<Words> polys, Gadget gadget) const;
  void write_selectors(Bytes& out, const Bits& bits, Gadget gadget) const;

 private:
  const Context* context_;
  Bits bits_;
  Words spectrum_;
};

// Anyone can encrypt with a sample of zero, by multiplying it with a new secret of their own.
Rlwe encrypt_publicly(const Context& context, const Rlwe& zero, std::span<const u64> message);

}  // namespace fheformer::tfhe
