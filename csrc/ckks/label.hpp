// A response that holds only a label. The logits and the health values leave for TFHE one by one,
// each as the constant coefficient of a small response, and tfhe/decision.hpp does the rest.
#pragma once

#include "ckks/compression.hpp"
#include "tfhe/decision.hpp"

namespace fheformer {

struct Labelling {
  OutputShape logits;               // no two may differ by more than 0.94 times its bound
  std::vector<size_t> places;       // of each logit: its ciphertext times the period, plus its slot
  std::optional<double> threshold;  // if set, the first label's score, ahead of the logits
  double health_limit;
  size_t health_period;
  std::vector<size_t> health_places;  // as `places`, by that period

  void validate(const Parameters& parameters, size_t inputs) const;
  OutputShape health() const {
    return {health_period, health_limit * (u64{1} << (tfhe::kHealthBits - 1))};
  }
};

// On the lowest prime, under TFHE's secret.
Ciphertext label(const Evaluator& evaluator, const tfhe::Decider& decider,
                 std::span<const Ciphertext* const> inputs, const Labelling& labelling);

size_t label_size(const Parameters& parameters);
void write_label(const Context& context, const Ciphertext& x, Bytes out);
// Zero if a health value was past the limit, and otherwise one more than the label.
u64 decrypt_label(const tfhe::Secret& secret, ConstBytes in);

}  // namespace fheformer
