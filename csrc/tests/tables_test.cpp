#include <cmath>
#include <numbers>

#include "bfv/polynomial.hpp"
#include "ckks/table_bootstrap.hpp"
#include "tests/fixture.hpp"

namespace fheformer::test {
namespace {

constexpr u64 kT = bfv::kPlainModulus;

std::vector<u64> random_table(u64 seed) {
  std::mt19937_64 random(seed);
  std::vector<u64> table(kT);
  for (u64& entry : table) entry = random() % kT;
  return table;
}

// The phase of each coefficient under the ring's secret, in 65537ths of a turn.
std::vector<double> phases(const Ring& ring, const bfv::Coefficients& x, const Secret& secret) {
  const Modulus& q = ring.modulus(0);
  Pair pair = x.transformed(ring, 0);
  const u64 *mask = pair[1][0], *residues = secret.residues()[0];
  ring.kernels().dot(pair[1][0], {&mask, &residues, 1}, ring.degree(), q);
  ring.kernels().add(pair[0][0], pair[0][0], mask, ring.degree(), q);
  const bfv::Coefficients phase(ring, pair, 0);
  std::vector<double> values;
  for (const u64 residue : phase.polys[0])
    values.push_back(static_cast<double>(residue) * q.reciprocal * kT);
  return values;
}

TEST(tables_interpolate_every_residue) {
  const std::vector<u64> table = random_table(1), coefficients = bfv::interpolate(table);
  for (const u64 x : {0, 1, 2, 3, 255, 256, 32768, 40000, 65535, 65536}) {
    u64 value = 0;
    for (size_t i = coefficients.size(); i-- > 0;) value = (value * x + coefficients[i]) % kT;
    CHECK(value == table[x], x);
  }
  CHECK(rejects([] { bfv::interpolate(std::vector<u64>(kT - 1)); }));
  CHECK(rejects([] { bfv::interpolate(std::vector<u64>(kT, kT)); }));
}

// The identity shows which residue each sample's noise led to. The other table must match it.
TEST(tables_give_the_exact_entry) {
  int log_degree = 9;
  for (const std::string name : {"", "portable"}) {
    const bfv::Context context({log_degree++, true}, select_kernels(name), ThreadPool::make(2));
    const size_t degree = context.ring.degree();
    const bfv::SampleKey key(context);
    const Secret secret = bfv::make_ring_secret(context);
    const bfv::Keys keys(key, secret);

    const u64 q = bfv::all_primes()[bfv::kSamplePrime];
    std::vector<u64> sent(degree), identity(kT);
    for (size_t i = 0; i < degree; ++i) sent[i] = i * 1234567 % q;
    for (u64 x = 0; x < kT; ++x) identity[x] = x;
    bfv::Samples samples;
    samples.append(key.encrypt(sent), degree, context.parameters.sample_degree());
    const std::vector<std::vector<u64>> tables{identity, random_table(2)};
    const auto results = bfv::LookUp(context, keys).apply(samples, tables);

    const std::vector<double> seen = phases(context.ring, results[0], secret);
    const std::vector<double> found = phases(context.ring, results[1], secret);
    for (size_t i = 0; i < degree; ++i) {
      const auto aim = static_cast<double>(bfv::switch_modulus(sent[i], q, kT));
      CHECK(std::abs(std::remainder(seen[i] - aim, kT)) < 16, i, seen[i], aim);
      const auto entry = static_cast<double>(tables[1][std::llround(seen[i]) % kT]);
      CHECK(std::abs(std::remainder(found[i] - entry, kT)) < 1e-3, i, found[i], entry);
    }
  }
}

TEST(tables_refuse_malformed_samples_and_insecure_rings) {
  const bfv::Context context({9, true}, select_kernels(""), ThreadPool::make(1));
  const bfv::Keys keys(bfv::SampleKey(context), bfv::make_ring_secret(context));
  const bfv::LookUp tables(context, keys);
  const std::vector<u64> mask(16), many(513);
  for (const bfv::Samples& samples : std::vector<bfv::Samples>{{{}, {}, {}},
                                                               {{1, 2, 3}, {0}, {0}},
                                                               {mask, {0}, {16}},
                                                               {mask, {0}, {}},
                                                               {mask, {u64{1} << 26}, {0}},
                                                               {mask, many, many}}) {
    CHECK(rejects([&] { tables.apply(samples, {}); }));
  }
  CHECK(rejects([] { bfv::Parameters(14, false); }));
  CHECK(rejects([] { bfv::Parameters(16, true); }));
}

TEST(tables_run_inside_a_bootstrap) {
  InsecureRing toy(3, true);
  std::vector<u64> table(kT);  // of |x|, for x from -1/2 to 1/2
  for (u64 x = 0; x < kT; ++x) {
    const double size = static_cast<double>(std::abs(bfv::centred(x))) / kT;
    table[x] = std::llround(std::asin(size) / (2 * std::numbers::pi) * kT);
  }
  for (const auto& [period, count] : {std::pair<size_t, size_t>{512, 1}, {512, 2}, {16, 2}}) {
    KeyPlan plan;
    BootstrapPlan(toy.parameters, period).plan_keys(plan, toy.parameters, 2);
    plan_table_keys(plan, toy.parameters);
    const EvaluationKeys keys = toy.secret.make_keys(plan);
    std::vector<Slots> values{toy.random_slots(period, 0.5), toy.random_slots(period, 0.5)};
    const Ciphertext x = toy.secret.encrypt(values[0], 0), y = toy.secret.encrypt(values[1], 0);
    const Ciphertext* inputs[] = {&x, &y};
    const std::vector<Ciphertext> results =
        look_up(Evaluator(toy.context, keys), Bootstrapper(toy.context, period),
                bfv::LookUp(toy.context.tables(), keys.tables()), {inputs, count}, table, 2);
    for (size_t i = 0; i < count; ++i) {
      for (Complex& value : values[i]) value = kTableAmplitude * std::abs(value);
      CHECK(toy.worst_error(results[i], values[i]) < 2e-3, period, count, i);
    }
  }
}

}  // namespace
}  // namespace fheformer::test
