// Looking up a table of any size with a selector for each bit of the index (Chillotti, Gama,
// Georgieva and Izabachene, 2020), and the circuit bootstrap that makes selectors.
#pragma once

#include "tfhe/bootstrap.hpp"

namespace fheformer::tfhe {

struct Index {
  Gadget gadget;
  std::vector<const u64*> selectors;  // the lowest bit first

  // Appends higher bits. The rows must outlive this.
  void append(const Rows& rows, size_t bits);
};

struct PackedTable {
  size_t entries;
  size_t per_poly;  // a power of two; the entries of one polynomial start at its first coefficients
  bool encrypted;
  // Adds a polynomial to a sample of zeros.
  std::function<void(size_t, Rlwe&)> load;
};

// The entry's polynomial, rotated to start with it. An index past the table gives some other entry.
Rlwe look_up(const Context& context, const PackedTable& table, const Index& index);

// Multiplies by the secret, which gives a selector's second half from its first.
class SquareKey {
 public:
  static size_t size(const Parameters& parameters) { return rows_size(parameters, kFine.levels); }
  static void write(Bytes& out, const Secret& secret);
  SquareKey(const Context& context, ConstBytes& in) : rows_(context, kFine.levels, in) {}

  Rlwe times_secret(const Context& context, const Rlwe& x) const;

 private:
  Rows rows_;
};

// Makes selector `place` of `out`, for kCircuit, from a table of up to four zeros and ones.
// One rotation gives every level (Wang, Wen, Li, Lu, Wei, Liu and Wang, Eurocrypt 2024).
void circuit_bootstrap(const Bootstrapper& precise, const TraceKey& trace, const SquareKey& square,
                       const Lwe& x, const Table& bits, Rows& out, size_t place);

}  // namespace fheformer::tfhe
