// The seam between CKKS and whatever holds its polynomials: operations on whole ones.
//
// A device may queue its work, which `download` and `finish` complete. Residues are fully reduced
// between operations, so every device gives the same bits.
#pragma once

#include <optional>

#include "ckks/weight_diagonals.hpp"
#include "rlwe/key_switch.hpp"

namespace fheformer {

// multiplier * sum of left * right  +  sum of pair * weights  +  constant
struct Combination {
  struct Product {
    const Pair *left, *right;
  };
  std::vector<Product> products = {};
  u64 multiplier = 1;  // 1 or 2
  std::vector<const Pair*> weighted = {};
  std::vector<Plaintext> plaintexts = {};  // the weights in order, then the constant if any

  bool has_constant() const { return plaintexts.size() > weighted.size(); }
};

// The inner sums of a linear transform. Term i is diagonal i times a rotated input.
struct BabySteps {
  struct Operand {
    size_t input;
    const SwitchingKey* key;  // null for the input as it is
  };
  Route route;
  std::vector<const Pair*> inputs = {};
  std::vector<Operand> operands = {};
  std::vector<size_t> operand_of_term = {};
  std::vector<std::vector<size_t>> rows = {};  // the terms of each sum
};

// Plaintexts of one period, in the form that their device multiplies by.
struct Diagonals {
  virtual ~Diagonals() = default;
};

class Device {
 public:
  virtual ~Device() = default;

  // Whether instructions that start on several threads would only wait for each other.
  virtual bool is_queued() const = 0;
  virtual Poly upload(Poly host, const Primes& primes) const = 0;
  // Nothing if the host can read `poly` as it is.
  virtual std::optional<Poly> download(const Poly& poly, const Primes& primes) const = 0;
  // Makes the key ready now, which its first use would do otherwise.
  virtual void prepare(const SwitchingKey& key) const = 0;
  virtual void finish() const = 0;

  virtual Pair add(const Pair& a, const Pair& b, const Primes& primes) const = 0;
  // The coefficients of 1, s and, if there are products, s^2.
  virtual std::vector<Poly> combine(const Combination& sum, const Primes& primes) const = 0;
  // The centred representative modulo the first prime, on `primes`.
  virtual Poly raise(const Poly& poly, const Primes& primes) const = 0;
  // As ring/base_conversion.hpp and rlwe/key_switch.hpp have them.
  virtual void divide_and_round(std::span<Poly> polys, const Primes& kept, const Primes& dropped,
                                const Primes& divisors) const = 0;
  virtual Pair switch_key(const Poly& poly, const Route& route, const SwitchingKey& key,
                          const Addends& addends) const = 0;

  // With `keep_residues`, each prime's residues are computed once, for diagonals used often.
  virtual std::unique_ptr<Diagonals> hold(std::vector<Plaintext> plaintexts,
                                          bool keep_residues) const = 0;
  virtual std::unique_ptr<Diagonals> encode(const WeightDiagonals& weights, double scale) const = 0;
  // One for each row. Each is P times too large and lives modulo QP.
  virtual std::vector<Pair> sum(const BabySteps& steps, const Diagonals& diagonals) const = 0;

  void finish_switch(std::span<Poly> polys, const Route& route, const Primes& kept,
                     const Primes& dropped = {}) const {
    divide_and_round(polys, kept, route.specials + dropped, route.unused);
  }
};

using DeviceMaker = std::function<std::unique_ptr<Device>(const Ring&, const Encoder&)>;

}  // namespace fheformer
