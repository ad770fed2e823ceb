// Embeddings that the server looks up for encrypted token ids, by TFHE's vertical packing.
//
// Each position has a table of its own, made on the fly, whose rows are already summed and
// normalised. A row is spread over TFHE's ring just as a packet would hold it (compression.hpp), so
// the rows of all tokens add up to a packet, and one key switch brings that to the CKKS secret.
#pragma once

#include "ckks/compression.hpp"
#include "tfhe/packing.hpp"

namespace fheformer {

// Of the selectors for one token's entry.
size_t selector_size(const Parameters& parameters, size_t entries);
void write_selectors(const tfhe::Secret& secret, u64 entry, size_t entries, Bytes out);

// Entry type * vocabulary + word is scale * normalised(word + offset) + shift, and the one after
// all those is the padding. The memory belongs to whoever built the program.
struct EmbeddingTable {
  std::span<const float> words;    // [vocabulary, width]
  std::span<const float> offsets;  // [tokens, types, width]
  std::span<const float> vectors;  // [3, width]: the scale, the shift and the padding
  size_t width, tokens, types;
  std::optional<double> epsilon;  // unset if nothing is normalised
  size_t rows;                    // of the slots' grid; those past the tokens are padding
  size_t batch;  // how many texts lie side by side in a row. Selectors come in the slots' order.
  std::vector<i64> firsts;  // each input's first feature, or -1 if it holds none

  size_t vocabulary() const { return words.size() / width; }
  size_t entries() const { return types * vocabulary() + 1; }
  void validate(size_t period, size_t inputs) const;
};

// What a packet of `period` with these `bounds` would hold as its first pair.
Ciphertext look_up_embeddings(const Evaluator& evaluator, const tfhe::TraceKey& trace,
                              const EmbeddingTable& table, size_t period,
                              std::span<const double> bounds, ConstBytes selectors);

}  // namespace fheformer
