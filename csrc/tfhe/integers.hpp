// Exact functions of integers of any width, by the tree-based and the chaining method of Guimaraes,
// Borin and Aranha (TCHES 2021).
//
// An integer is digits of two bits, the lowest first, in tables of 16 entries: so one bootstrap
// reads two digits. Every digit that comes in or goes out has a variance under 2^-25.5. A signed
// integer is held with half of its range added, so that it compares as an unsigned one.
#pragma once

#include "tfhe/vertical_packing.hpp"

namespace fheformer::tfhe {

using Integer = std::vector<Lwe>;

inline constexpr u64 kRadix = 4, kUnit = turn(5);
inline constexpr size_t kMostTableBits = 24;  // past which a circuit bootstrap is too noisy

inline size_t digit_count(size_t bits) { return (bits + 1) / 2; }
inline u64 digit_of(u64 value, size_t place) { return (value >> 2 * place) % kRadix; }

class Integers {
 public:
  static size_t key_size(const Parameters& parameters);
  static void write_keys(Bytes out, const Secret& secret);
  // Throws unless `keys` has that size.
  Integers(const Context& context, ConstBytes keys);

  const Context& context() const { return *context_; }
  Bootstrapper fast() const { return {*context_, switching_, fast_}; }
  Bootstrapper precise() const { return {*context_, switching_, precise_}; }

  // Operands have as many digits as each other, and as `bits` needs. The sum wraps around.
  Integer add(const Integer& a, const Integer& b, size_t bits, bool is_signed) const;
  Lwe less(const Integer& a, const Integer& b) const;
  Lwe equal(const Integer& a, const Integer& b) const;
  Integer maximum(const Integer& a, const Integer& b) const;
  Integer relu(const Integer& x, size_t bits) const;
  // The table has an entry for each of the 2^bits values of x, and the result has `digits`.
  Integer apply(const Integer& x, std::span<const u64> table, size_t digits) const;

 private:
  // From -15 to 15, with the sign of a - b.
  Lwe order(const Integer& a, const Integer& b) const;
  Integer by_tree(const Integer& x, std::span<const u64> table, size_t digits) const;
  Integer by_selectors(const Integer& x, std::span<const u64> table, size_t digits) const;

  const Context* context_;
  SwitchKey switching_;
  RotationKey fast_, precise_;
  UnfoldedKey unfolded_;
  TraceKey trace_;
  SquareKey square_;
};

}  // namespace fheformer::tfhe
