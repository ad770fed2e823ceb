#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/check.hpp"
#include "tfhe/decision.hpp"
#include "tfhe/integers.hpp"

namespace fheformer::tfhe {
namespace {

double in_turns(u64 word) { return std::ldexp(static_cast<double>(static_cast<i64>(word)), -64); }

Words random_words(size_t size, std::mt19937_64& random) {
  Words words(size);
  std::ranges::generate(words, std::ref(random));
  return words;
}

double mean_square(const Words& words) {
  double sum = 0;
  for (const u64 word : words) sum += in_turns(word) * in_turns(word);
  return sum / static_cast<double>(words.size());
}

// Of an encryption of zero.
double noise_variance(const Secret& secret, Rlwe x) {
  add_rotated(x.body, secret.times(x.mask), 0);
  return mean_square(x.body);
}

// Of a selector's product with a noiseless zero, taking the selectors in turn.
double product_noise_variance(const Context& context, const Secret& secret, Gadget gadget,
                              const Rows& rows, size_t selectors, size_t products, u64 seed) {
  const size_t n = context.degree();
  std::mt19937_64 random(seed);
  double sum = 0;
  for (size_t i = 0; i < products; ++i) {
    Rlwe zero(n), product(n);
    zero.mask = random_words(n, random);
    add_rotated(zero.body, secret.times(zero.mask), 0, -1);
    add_product(context, product, {zero.body.data(), zero.mask.data()}, gadget,
                rows.at(i % selectors * 2 * gadget.levels));
    sum += noise_variance(secret, product);
  }
  return sum / static_cast<double>(products);
}

Words schoolbook(std::span<const u64> small, const Words& words) {
  Words product(words.size());
  for (size_t i = 0; i < small.size(); ++i) add_rotated(product, words, i, small[i]);
  return product;
}

template <class Write>
std::vector<std::uint8_t> written(size_t size, const Write& write) {
  std::vector<std::uint8_t> bytes(size);
  Bytes out(bytes);
  write(out);
  return bytes;
}

struct Sides {
  explicit Sides(bool insecure)
      : context(Parameters(insecure), select_kernels(""), ThreadPool::make(2)),
        secret(context),
        integers(context, written(Integers::key_size(context.parameters),
                                  [&](Bytes out) { Integers::write_keys(out, secret); })) {}

  bool holds(const Lwe& x, u64 phase) const {
    return std::abs(in_turns(secret.phase(x) - phase)) < 0x1p-10;
  }

  Context context;
  Secret secret;
  Integers integers;
};

const Sides& toy() {
  static const Sides sides(true);
  return sides;
}

TEST(fft_products_match_the_schoolbook_and_each_other) {
  for (const bool insecure : {true, false}) {
    std::mt19937_64 random(1);
    const size_t n = Parameters(insecure).degree();
    const Words words = random_words(n, random);
    Words small = random_words(n, random), first;
    for (u64& word : small) word = static_cast<i64>(word) >> 52;
    const Words exact = schoolbook(small, words);
    for (const KernelSet* set : available_kernels()) {
      const Context context(Parameters(insecure), *set, ThreadPool::make(1));
      Words left(n), right(n), product(n);
      context.forward_small(left.data(), small.data());
      context.forward_words(right.data(), words.data());
      const u64 *lefts = left.data(), *rights = right.data();
      context.add_inverse(product.data(), {&lefts, &rights, 1});
      for (size_t i = 0; i < n; ++i)
        CHECK(std::abs(in_turns(product[i] - exact[i])) < 0x1p-34, set->name, i);
      if (first.empty()) first = product;
      CHECK(product == first, set->name);

      const Secret secret(context);
      CHECK(secret.times(words) == schoolbook(secret.bits().words(), words), set->name);
      for (const size_t power : {size_t{0}, size_t{5}, n, 2 * n - 3}) {
        Words expected(n);
        add_rotated(expected, words, power);
        add_rotated(expected, words, 0, -1);
        set->torus.rotated_difference(product.data(), words.data(), power, n);
        CHECK(product == expected, set->name, power);
      }
    }
  }
}

TEST(fft_bootstraps_give_identical_bits_in_every_kernel_set) {
  const Sides& sides = toy();
  const auto keys = written(Integers::key_size(sides.context.parameters),
                            [&](Bytes out) { Integers::write_keys(out, sides.secret); });
  const Integer x{sides.secret.encrypt(kUnit), sides.secret.encrypt(0), sides.secret.encrypt(0)};
  Words first;
  for (const KernelSet* set : available_kernels()) {
    const Context context(Parameters(true), *set, ThreadPool::make(1));
    const Lwe result = Integers(context, keys).apply(x, Table(64, 3), 1)[0];
    if (first.empty()) first = result.mask;
    CHECK(sides.holds(result, 3 * kUnit) && result.mask == first, set->name);
  }
}

TEST(tfhe_bootstraps_read_every_entry) {
  const Sides& sides = toy();
  const Bootstrapper bootstrapper = sides.integers.precise();
  std::mt19937_64 random(2);
  Table table(16);
  std::vector<Table> small(3, table);
  std::ranges::generate(table, std::ref(random));
  for (Table& each : small) std::ranges::generate(each, [&] { return random() % 4; });
  for (u64 i = 0; i < 16; ++i) {
    const Lwe x = sides.secret.encrypt(i * kUnit);
    CHECK(sides.holds(bootstrapper.apply(x, table), table[i]), i);
    CHECK(sides.holds(bootstrapper.apply(x.plus(turn(1)), table), -table[i]), i);
    CHECK(sides.holds(bootstrapper.apply_full_domain(x.times(2), table), table[i]), i);
    const std::vector<Lwe> many = bootstrapper.apply_many(x, small, kUnit);
    for (size_t k = 0; k < small.size(); ++k)
      CHECK(sides.holds(many[k], small[k][i] * kUnit), i, k);
  }
}

// From both sides, so that missing noise fails too.
TEST(tfhe_noise_is_as_derived_at_full_security) {
  const Context context(Parameters(false), select_kernels(""), ThreadPool::make(2));
  const Parameters& parameters = context.parameters;
  const size_t n = context.degree();
  const Secret secret(context);
  const Bits small(parameters.small_dimension());
  const auto near = [](double measured, double derived, double factor) {
    return measured > derived / factor && measured < derived * factor;
  };

  const auto zero = written(rows_size(parameters, 1),
                            [&](Bytes out) { secret.write_rows(out, 1, [](size_t, auto) {}); });
  const Rlwe row = read_row(context, zero, 0);
  const double fresh = 0x1p-94 / 3 * 17 / 16;
  CHECK(near(noise_variance(secret, row), fresh, 1.15));
  const double blinded = noise_variance(secret, encrypt_publicly(context, row, Words(n)));
  CHECK(blinded > fresh * 400 && blinded < fresh * 0x1p15, blinded / fresh);

  // Each key has a bias of its own, so several are pooled.
  constexpr size_t kKeys = 8, kSamples = 32;
  const std::vector<double> squares = context.map(kKeys, [&](size_t) {
    const auto bytes = written(SwitchKey::size(parameters),
                               [&](Bytes out) { SwitchKey::write(out, secret, small); });
    ConstBytes in(bytes);
    const SwitchKey key(context, in);
    double sum = 0;
    for (size_t i = 0; i < kSamples; ++i) {
      const Exponents found = key.apply(secret.encrypt(0));
      u64 steps = found.body;
      for (size_t k = 0; k < found.mask.size(); ++k) steps += found.mask[k] * small.words()[k];
      sum += std::pow(in_turns((2 * steps + 1) * (turn(2) / n)), 2);
    }
    return sum;
  });
  const double input = std::accumulate(squares.begin(), squares.end(), 0.0) / (kKeys * kSamples);
  CHECK(near(input, parameters.input_variance(), 1.6), input / parameters.input_variance());
  const double margin = 0x1p-6 / std::sqrt(parameters.input_variance() + 0x1p-20);
  CHECK(std::erfc(margin / std::sqrt(2)) < 0x1p-64, margin);

  // Half of a product's noise lies in a few frequencies, so one sample says little of its variance.
  constexpr size_t kProducts = 256;
  for (const Gadget gadget : {kFast, kPrecise, kFine}) {
    const auto bytes = written(rows_size(parameters, 16 * 2 * gadget.levels), [&](Bytes out) {
      std::vector<i64> bits(16);
      std::fill_n(bits.begin(), 8, 1);
      secret.write_selectors(out, Bits(bits), gadget);
    });
    ConstBytes in(bytes);
    const Rows rows(context, 16 * 2 * gadget.levels, in);
    const double variance = product_noise_variance(context, secret, gadget, rows, 16, kProducts, 3);
    CHECK(near(variance, parameters.product_variance(gadget), 1.3), gadget.bits,
          variance / parameters.product_variance(gadget));
  }
}

TEST(tfhe_selectors_from_circuit_bootstraps_serve_the_widest_table_at_full_security) {
  const Context context(Parameters(false), select_kernels(""), ThreadPool::make(2));
  const Parameters& parameters = context.parameters;
  const Secret secret(context);
  const Bits small(parameters.small_dimension());
  const size_t size = SwitchKey::size(parameters) + RotationKey::size(parameters, kPrecise) +
                      TraceKey::size(parameters) + SquareKey::size(parameters);
  const auto bytes = written(size, [&](Bytes out) {
    SwitchKey::write(out, secret, small);
    RotationKey::write(out, secret, small, kPrecise);
    TraceKey::write(out, secret);
    SquareKey::write(out, secret);
  });
  ConstBytes in(bytes);
  const SwitchKey switching(context, in);
  const RotationKey rotation(context, kPrecise, in);
  const TraceKey trace(context, in);
  const SquareKey square(context, in);

  constexpr size_t kSelectors = 4, kProducts = 64;
  Rows rows(context, kSelectors * 2 * kCircuit.levels);
  for (size_t place = 0; place < kSelectors; ++place) {
    circuit_bootstrap({context, switching, rotation}, trace, square,
                      secret.encrypt(place % 2 * kUnit * kRadix), {0, 1, 0, 1}, rows, place);
  }
  const double variance =
      product_noise_variance(context, secret, kCircuit, rows, kSelectors, kProducts, 4);
  CHECK(kMostTableBits * variance < 0x1p-20, std::log2(variance));
}

TEST(tfhe_multi_value_extract_is_quieter_than_scaling) {
  const Sides& sides = toy();
  constexpr i64 kFactor = 8;
  const Rlwe ones = accumulator(sides.context, Table{turn(6)});
  double extracted = 0, scaled = 0;
  for (int i = 0; i < 400; ++i) {
    const Rlwe x = sides.integers.fast().rotate(sides.secret.encrypt(0), ones);
    const auto square = [&](const Lwe& y) {
      return std::pow(in_turns(sides.secret.phase(y) - kFactor * turn(6)), 2);
    };
    extracted += square(extract_scaled(x, 0, kFactor));
    scaled += square(extract(x).times(kFactor));
  }
  CHECK(extracted < 0.8 * scaled && extracted > scaled / kFactor / 1.5, extracted / scaled);
}

TEST(tfhe_traces_have_independent_noise) {
  const Context context(Parameters(false), select_kernels(""), ThreadPool::make(1));
  const Secret secret(context);
  const auto bytes =
      written(TraceKey::size(context.parameters), [&](Bytes out) { TraceKey::write(out, secret); });
  ConstBytes in(bytes);
  const TraceKey trace(context, in);
  constexpr size_t kTraces = 512;
  Words noise(context.degree());
  for (size_t i = 0; i < kTraces; ++i) {
    const Rlwe x = trace.project(embed(secret.encrypt(0)), 1);
    add_rotated(noise, x.body, 0);
    add_rotated(noise, secret.times(x.mask), 0);
  }
  const double variance = mean_square(noise) / kTraces;
  const double expected = context.parameters.product_variance(kFine);
  CHECK(variance < 2 * expected, variance / expected);
}

TEST(tfhe_decisions_hold_at_near_ties_and_at_the_health_limit) {
  const Context& context = toy().context;
  const Secret& secret = toy().secret;
  std::mt19937_64 random(4);
  const std::vector<i64> foreign = SecretRandom().ternary(2 * context.degree());
  const Decider decider(context, foreign.size(),
                        written(Decider::key_size(context.parameters, foreign.size()),
                                [&](Bytes out) { Decider::write_keys(out, secret, foreign); }));
  const auto sample = [&](double turns) {
    Lwe x{random_words(foreign.size(), random), static_cast<u64>(std::llround(turns * 0x1p63)) * 2};
    for (size_t i = 0; i < foreign.size(); ++i) x.body -= x.mask[i] * foreign[i];
    return x;
  };
  const auto code = [&](const std::vector<double>& scores, auto... health) {
    std::vector<Lwe> samples(scores.size());
    const Lwe healths[] = {sample(health)...};
    std::ranges::transform(scores, samples.begin(), sample);
    const u64 phase = secret.phase(decider.decide(samples, healths));
    return (phase + turn(kCodeBits + 1)) / turn(kCodeBits);
  };
  double gap = 0.46;
  while (gap > 9 * decision_noise(context.parameters, 2)) {
    CHECK(code({0.23 - gap, 0.23}, 0) == 2 && code({gap - 0.23, -0.23}, 0) == 1, gap);
    gap /= 1.37;
  }
  const double limit = std::ldexp(1.0, -kHealthBits);
  CHECK(code({0, 0.1}, 0.9 * limit) == 2 && code({0, 0.1}, -0.9 * limit) == 2);
  CHECK(code({0}, 0, 0, 0) == 1 && code({0}, 0, 0, 2 * limit) == 0 && code({0}, 0.1, 0.1, 0) == 0);
  double health = 1.1 * limit;
  while (health < 0.99) {
    CHECK(code({0, 0.1}, health) == 0 && code({0, 0.1}, -health) == 0, health);
    health *= 1.6;
  }
  for (int bits = 1; bits < kHealthBits; ++bits)
    CHECK(code({0, 0.1}, std::ldexp(1.0, -bits)) == 0, bits);
  for (size_t best = 0; best < 7; ++best) {
    std::vector<double> scores(7, -0.1);
    scores[best] += 9 * decision_noise(context.parameters, scores.size());
    CHECK(code(scores, 0) == best + 1, best);
  }
}

}  // namespace
}  // namespace fheformer::tfhe
