#include "tfhe/key_switch.hpp"

#include <algorithm>
#include <cstring>

#include "rlwe/switching_key.hpp"

namespace fheformer::tfhe {
namespace {

using u32 = std::uint32_t;

constexpr Gadget kDigits{kSwitchBits, kSwitchDigits};

// Two entries to a word, and whole vectors.
size_t row_words(const Parameters& parameters) {
  return (parameters.small_dimension() + 15) / 16 * 8;
}

u32 entry(const u64* words, size_t i) { return static_cast<u32>(words[i / 2] >> (i % 2 * 32)); }

}  // namespace

size_t SwitchKey::size(const Parameters& parameters) {
  return sizeof(Seed) + parameters.degree() * kSwitchDigits * sizeof(u32);
}

void SwitchKey::write(Bytes& out, const Secret& secret, const Bits& small) {
  const size_t words = row_words(secret.context().parameters);
  SecretRandom random;
  const Seed seed = random.seed();
  std::ranges::copy(seed, take(out, sizeof seed).begin());
  const AesKey masks(seed);
  Words rows(kSwitchDigits * words);
  for (size_t i = 0; i < secret.context().degree(); ++i) {
    expand_mask(rows.data(), rows.size(), masks, i);
    for (size_t level = 0; level < kSwitchDigits; ++level) {
      u64 body = secret.bits().words()[i] * (kDigits.factor(level) >> 32);
      body += random.wide_noise(kSmallNoiseBits);
      for (size_t k = 0; k < small.words().size(); ++k)
        body -= entry(&rows[level * words], k) * small.words()[k];
      std::memcpy(take(out, sizeof(u32)).data(), &body, sizeof(u32));
    }
  }
}

SwitchKey::SwitchKey(const Context& context, ConstBytes& in)
    : context_(&context),
      masks_(read_seed(take(in, sizeof(Seed)))),
      bodies_(context.degree() * kSwitchDigits) {
  const size_t bytes = bodies_.size() * sizeof(u32);
  std::memcpy(bodies_.data(), take(in, bytes).data(), bytes);
}

Exponents SwitchKey::apply(const Lwe& x, size_t spacing) const {
  const size_t words = row_words(context_->parameters);
  const u64 offset = kDigits.digit(0).offset;
  Words mask(words), rows(kSwitchDigits * words);
  auto body = static_cast<u32>(x.body >> 32);
  for (size_t i = 0; i < context_->degree(); ++i) {
    u32 digits[kSwitchDigits];
    for (size_t level = 0; level < kSwitchDigits; ++level) {
      const u64 biased = (x.mask[i] + offset) / kDigits.factor(level) % (1 << kSwitchBits);
      digits[level] = static_cast<u32>(biased - (1 << kSwitchBits) / 2);
      body += digits[level] * bodies_[i * kSwitchDigits + level];
    }
    expand_mask(rows.data(), rows.size(), masks_, i);
    context_->kernels().add_scaled_rows(mask.data(), rows.data(), digits, words);
  }

  // Half of the secret is ones, so taking out half of each rounding error halves their variance.
  const auto step = static_cast<u32>((spacing << 31) / context_->degree());
  Exponents result;
  i64 lost = 0;
  for (size_t k = 0; k < context_->parameters.small_dimension(); ++k) {
    const u32 value = entry(mask.data(), k), steps = (value + step / 2) / step;
    lost += static_cast<std::int32_t>(value - steps * step);
    result.mask.push_back(steps * spacing);
  }
  result.body = (body + static_cast<u32>(lost / 2)) / step * spacing;
  return result;
}

}  // namespace fheformer::tfhe
