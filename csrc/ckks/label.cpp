#include "ckks/label.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "ckks/torus.hpp"

namespace fheformer {
namespace {

// Rounding to these adds a deviation of 2^-20.8 turns, and codes are 2^-13 apart.
constexpr int kWordBytes = 3;

}  // namespace

void Labelling::validate(const Parameters& parameters, size_t inputs) const {
  logits.validate(parameters);
  health().validate(parameters);
  const size_t labels = places.size() + (threshold ? 1 : 0);
  const auto fit = [&](const std::vector<size_t>& all, size_t period) {
    return std::ranges::all_of(all, [&](size_t place) { return place / period < inputs; });
  };
  if (labels == 0 || labels > tfhe::kMostLabels || !fit(places, logits.period) ||
      health_places.empty() || health_places.size() > inputs * health_period ||
      !fit(health_places, health_period) || !(std::abs(threshold.value_or(0)) < logits.bound / 2)) {
    throw std::invalid_argument("the labels, the threshold or the health values do not fit");
  }
}

Ciphertext label(const Evaluator& evaluator, const tfhe::Decider& decider,
                 std::span<const Ciphertext* const> inputs, const Labelling& labelling) {
  const Context& context = evaluator.context();
  const size_t dimension = context.parameters.recipe().response_degree;
  // The constant coefficient is the mean of the slots.
  const auto slot = [&](size_t place, const OutputShape& shape) {
    Slots weights(shape.period);
    weights[place % shape.period] = static_cast<double>(shape.period);
    const Ciphertext& x = *inputs[place / shape.period];
    return tfhe::extract(to_torus(context, shrink(evaluator, x, shape, weights), dimension));
  };
  std::vector<tfhe::Lwe> scores, healths;
  if (labelling.threshold) {
    const i64 body = std::llround(*labelling.threshold / labelling.logits.bound * 0x1p63);
    scores.push_back({tfhe::Words(dimension), static_cast<u64>(body)});
  }
  for (const size_t place : labelling.places) scores.push_back(slot(place, labelling.logits));
  for (const size_t place : labelling.health_places)
    healths.push_back(slot(place, labelling.health()));
  const tfhe::Lwe code = decider.decide(scores, healths);
  Ciphertext result = from_torus(context, tfhe::embed(code));
  result.scale = context.parameters.scale(0);  // which means nothing, but is checked when restored
  return result;
}

size_t label_size(const Parameters& parameters) {
  return (tfhe_parameters(parameters).degree() + 1) * kWordBytes;
}

void write_label(const Context& context, const Ciphertext& x, Bytes out) {
  tfhe::Lwe code = tfhe::extract(to_torus(context, x, context.tfhe().degree()));
  code.mask.push_back(code.body);
  for (const u64 word : code.mask) {
    const u64 top = (word + tfhe::turn(8 * kWordBytes + 1)) / tfhe::turn(8 * kWordBytes);
    std::memcpy(tfhe::take(out, kWordBytes).data(), &top, kWordBytes);
  }
}

u64 decrypt_label(const tfhe::Secret& secret, ConstBytes in) {
  tfhe::Lwe code{tfhe::Words(secret.context().degree() + 1)};
  require_size(in, code.mask.size() * kWordBytes);
  for (u64& word : code.mask) {
    std::memcpy(&word, tfhe::take(in, kWordBytes).data(), kWordBytes);
    word *= tfhe::turn(8 * kWordBytes);
  }
  code.body = code.mask.back();
  code.mask.pop_back();
  return (secret.phase(code) + tfhe::turn(tfhe::kCodeBits + 1)) / tfhe::turn(tfhe::kCodeBits);
}

}  // namespace fheformer
