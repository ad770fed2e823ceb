#include "tfhe/secret.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace fheformer::tfhe {
namespace {

// Half a word times the secret is an integer under 2^43, which a double gets right to 2^-8.
constexpr Gadget kHalves{32, 2};
constexpr int kProductBits = 44;

void add_noise(std::span<u64> words) {
  SecretRandom random;
  for (u64& word : words) word += random.wide_noise(kRingNoiseBits);
}

}  // namespace

Bits::Bits(std::vector<i64> values) : values_(std::move(values)) {
  if (!std::ranges::all_of(words(), [](u64 bit) { return bit < 2; }))
    throw std::invalid_argument("a bit is neither 0 nor 1");
}

Bits Bits::of(u64 value, size_t count) {
  std::vector<i64> values(count);
  for (size_t bit = 0; bit < count; ++bit) values[bit] = static_cast<i64>(value >> bit & 1);
  return Bits(std::move(values));
}

Secret::Secret(const Context& context, Bits bits)
    : context_(&context), bits_(std::move(bits)), spectrum_(context.degree()) {
  const auto ones = static_cast<size_t>(std::ranges::count(bits_.values(), 1));
  if (bits_.values().size() != context.degree() || ones < context.degree() / 4)
    throw std::invalid_argument("the secret has the wrong size, or is too sparse");
  const double scale = 2 / static_cast<double>(context.degree() << kProductBits);
  context.forward(spectrum_.data(), bits_.words().data(), kHalves.digit(1, scale));
}

Words Secret::times(std::span<const u64> poly) const {
  const size_t n = context_->degree();
  Words product(n), digits(n), part;
  for (size_t level = 0; level < kHalves.levels; ++level) {
    const u64 *left = digits.data(), *right = spectrum_.data();
    context_->forward(digits.data(), poly.data(), kHalves.digit(level));
    part.assign(n, turn(kProductBits + 1));
    context_->add_inverse(part.data(), {&left, &right, 1});
    for (size_t i = 0; i < n; ++i)
      product[i] += kHalves.factor(level) * (static_cast<i64>(part[i]) >> (64 - kProductBits));
  }
  return product;
}

Lwe Secret::encrypt(u64 phase) const {
  Lwe x{Words(context_->degree())};
  expand_mask(x.mask.data(), x.mask.size(), AesKey(SecretRandom().seed()), 0);
  x.body = phase - this->phase(x);
  add_noise({&x.body, 1});
  return x;
}

u64 Secret::phase(const Lwe& x) const {
  u64 sum = x.body;
  for (size_t i = 0; i < context_->degree(); ++i) sum += x.mask[i] * bits_.words()[i];
  return sum;
}

void Secret::write_rows(Bytes& out, size_t count,
                        const std::function<void(size_t, std::span<u64>)>& message) const {
  const Bytes rows = take(out, rows_size(context_->parameters, count));
  const Seed seed = SecretRandom().seed();
  std::ranges::copy(seed, rows.begin());
  context_->threads().for_each(count, [&](size_t row) {
    Words mask(context_->degree());
    expand_mask(mask.data(), mask.size(), AesKey(seed), row);
    Words body = times(mask);
    for (u64& word : body) word = turn(8 * kStoredBytes + 1) - word;
    add_noise(body);
    message(row, body);
    std::uint8_t* next = &rows[rows_size(context_->parameters, row)];
    for (const u64 word : body) {
      const u64 top = word / turn(8 * kStoredBytes);
      std::memcpy(std::exchange(next, next + kStoredBytes), &top, kStoredBytes);
    }
  });
}

void Secret::write_multiples(Bytes& out, std::vector<Words> polys, Gadget gadget) const {
  write_rows(out, polys.size() * gadget.levels, [&](size_t row, std::span<u64> body) {
    add_rotated(body, polys[row / gadget.levels], 0, gadget.factor(row % gadget.levels));
  });
  for (Words& poly : polys) wipe(poly.data(), poly.size() * sizeof(u64));
}

void Secret::write_selectors(Bytes& out, const Bits& bits, Gadget gadget) const {
  const size_t each = 2 * gadget.levels;
  write_rows(out, bits.values().size() * each, [&](size_t row, std::span<u64> body) {
    const u64 message = bits.words()[row / each] * gadget.factor(row % gadget.levels);
    if (row % each < gadget.levels) {
      body[0] += message;
    } else {
      add_rotated(body, bits_.words(), 0, message);
    }
  });
}

Rlwe encrypt_publicly(const Context& context, const Rlwe& zero, std::span<const u64> message) {
  const Secret blind(context);
  Rlwe x;
  x.body = blind.times(zero.body);
  x.mask = blind.times(zero.mask);
  add_noise(x.body);
  add_noise(x.mask);
  add_rotated(x.body, message, 0);
  return x;
}

}  // namespace fheformer::tfhe
