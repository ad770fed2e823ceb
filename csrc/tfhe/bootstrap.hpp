// The functional bootstrap and its forms. Tables are laid out as packing.hpp says, and may have up
// to 16 entries: then the input's variance may be 2^-20, for a failure under 2^-64.
#pragma once

#include "tfhe/blind_rotation.hpp"
#include "tfhe/packing.hpp"

namespace fheformer::tfhe {

using Table = std::vector<u64>;

struct Bootstrapper {
  // With a `spacing`, the first so many coefficients of the result are each a table of their own
  // (Chillotti, Ligier, Orfila and Tap, Asiacrypt 2021). The tables must be that much shorter.
  Rlwe rotate(const Lwe& x, const Rlwe& accumulator, size_t spacing = 1) const;
  Lwe apply(const Lwe& x, const Table& table) const;
  // `size` for a phase in (0, 1/2), and minus that otherwise.
  Lwe sign(const Lwe& x, u64 size) const;

  // For a table over the whole torus, by chaining two (Guimaraes's thesis, 2023, algorithm 22).
  Lwe apply_full_domain(const Lwe& x, const Table& table) const;
  // Tables of small integers, in one rotation (Carpov, Izabachene and Mollimard, CT-RSA 2019). The
  // results count in `unit`. The variance grows by at most the sum of a table's squared steps.
  std::vector<Lwe> apply_many(const Lwe& x, std::span<const Table> tables, u64 unit) const;

  const Context& context;
  const SwitchKey& switching;
  const RotationKey& rotation;
};

}  // namespace fheformer::tfhe
