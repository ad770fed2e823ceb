// Rows of RLWE samples, of which every key and selector is made, and the external product.
//
// A selector, or RGSW sample, has rows for its bit times each factor of a gadget, and then for the
// same times the secret. Stored rows are a seed and their bodies.
#pragma once

#include "ring/bit_packing.hpp"
#include "simd/aes.hpp"
#include "tfhe/context.hpp"
#include "tfhe/samples.hpp"

namespace fheformer::tfhe {

// Splits off the first `size` bytes.
template <class Span>
Span take(Span& bytes, size_t size) {
  const Span first = bytes.first(size);
  bytes = bytes.subspan(size);
  return first;
}

// `words` is a multiple of 32.
void expand_mask(u64* out, size_t words, const AesKey& key, size_t row);

size_t rows_size(const Parameters& parameters, size_t count);
Rlwe read_row(const Context& context, ConstBytes rows, size_t row);

// As spectra.
class Rows {
 public:
  Rows(const Context& context, size_t count);
  // Takes its bytes from the start of `in`, as every key here does.
  Rows(const Context& context, size_t count, ConstBytes& in);

  void set(const Context& context, size_t row, const Rlwe& x);
  u64* at(size_t row) const { return spectra_.data() + row * 2 * degree_; }

 private:
  size_t degree_;
  AlignedWords spectra_;
};

// Adds each digit of each of `polys` times its row. `sum` may hold the polys. `upcoming` is null,
// or as many rows again, for the next call.
void add_product(const Context& context, Rlwe& sum, std::initializer_list<const u64*> polys,
                 Gadget gadget, const u64* rows, const u64* upcoming = nullptr);

// Multiplies x by X^power if the selector's bit is set.
void rotate_if(const Context& context, Rlwe& x, size_t power, Gadget gadget, const u64* selector,
               const u64* upcoming = nullptr);

}  // namespace fheformer::tfhe
