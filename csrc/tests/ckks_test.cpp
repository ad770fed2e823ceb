// Each homomorphic operation against the same operation on plain slots, in the worst slot.
#include <cmath>
#include <numbers>

#include "ckks/chebyshev.hpp"
#include "ckks/dense.hpp"
#include "tests/fixture.hpp"

namespace fheformer::test {
namespace {

constexpr double kTight = 0x1p-25;

TEST(encoding_evaluates_at_the_powers_of_five) {
  InsecureRing toy(1);
  const Slots values = toy.random_slots(16, 1, true);
  const Plaintext plain = toy.context.encoder.encode(values, 0x1p40);
  for (size_t j = 0, power = 1; j < values.size(); ++j, power = power * 5 % 64) {
    Complex sum = 0;
    for (size_t k = 0; k < 32; ++k) {
      sum += std::polar(0x1p-40, std::numbers::pi * static_cast<double>(power * k) / 32) *
             static_cast<double>(plain.coefficients[k]);
    }
    CHECK(std::abs(sum - values[j]) < 1e-10, j);
  }
  CHECK(rejects([&] { toy.context.encoder.encode({1, NAN}, 1); }));
  CHECK(rejects([&] { toy.context.encoder.encode({1, 2, 3}, 1); }));
}

TEST(only_the_right_key_decrypts) {
  InsecureRing toy(3);
  const InsecureRing stranger(3);
  for (const size_t period : {1, 8, 512}) {
    const Slots values = toy.random_slots(period, 1, true);
    const Ciphertext x = toy.secret.encrypt(values, 3);
    CHECK(toy.worst_error(x, values) < kTight);
    CHECK(toy.worst_error(x, values) > 0x1p-38);  // there is noise
    CHECK(stranger.worst_error(x, values) > 1e6);
  }
}

TEST(rotations_conjugation_and_products_hold_at_every_level) {
  InsecureRing toy(30);
  KeyPlan plan;
  for (const Basis basis : {toy.parameters.at_level(0), toy.parameters.at_level(30)}) {
    for (const i64 steps : {1, -37})
      need_key(plan, rotation_key(toy.parameters, steps, basis), basis);
    need_key(plan, conjugation_key(toy.parameters, basis), basis);
    need_key(plan, relinearization_key(toy.parameters, basis), basis);
  }
  const EvaluationKeys keys = toy.secret.make_keys(plan);
  const Evaluator evaluator(toy.context, keys);
  for (size_t level = 0; level <= 30; level += 3) {
    const Slots a = toy.random_slots(512, 1, true), b = toy.random_slots(512, 1, true),
                weights = toy.random_slots(4);
    const Ciphertext x = toy.secret.encrypt(a, level), y = toy.secret.encrypt(b, level);
    for (const i64 steps : {1, -37})
      CHECK(toy.worst_error(evaluator.rotate(x, steps), rotated(a, steps)) < kTight, level);
    Slots mirrored = a, sum = a;
    for (size_t j = 0; j < a.size(); ++j) {
      mirrored[j] = std::conj(a[j]);
      sum[j] = a[j] * b[j] + b[j] * b[j] + weights[j % 4] * a[j] + 0.5;
    }
    CHECK(toy.worst_error(evaluator.conjugate(x), mirrored) < kTight, level);
    if (level == 0) continue;
    const Expression expression{
        .products = {{&x, &y}, {&y, &y}}, .weighted = {{&x, weights}}, .constant = {0.5}};
    CHECK(toy.worst_error(evaluator.evaluate(expression, x.basis, x.scale * y.scale), sum) < kTight,
          level);
    CHECK(toy.worst_error(evaluator.lower(x, level / 2), a) < kTight, level);
  }
  CHECK(rejects([&] { evaluator.rotate(toy.secret.encrypt({1}, 1), 2); }));
}

TEST(series_take_the_fewest_levels) {
  InsecureRing toy(9);
  const Basis top = toy.parameters.at_level(9);
  const EvaluationKeys keys =
      toy.secret.make_keys({{relinearization_key(toy.parameters, top), top}});
  const Evaluator evaluator(toy.context, keys);
  const Slots input = toy.random_slots(64);
  const Ciphertext x = toy.secret.encrypt(input, 9);
  for (const size_t degree : {1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 31, 33, 63, 127}) {
    Series series;
    Slots expected(input.size());
    for (size_t k = 0; k <= degree; ++k) {
      series.push_back(toy.random_slots(4, 1.0 / static_cast<double>(k * k + 1)));
      for (size_t j = 0; j < input.size(); ++j)
        expected[j] +=
            series[k][j % 4] * std::cos(static_cast<double>(k) * std::acos(input[j].real()));
    }
    const Ciphertext y =
        ChebyshevEvaluator(evaluator, x, top, ChebyshevEvaluator::Doubling::kMultiply)
            .evaluate(series, 0x1p39);
    CHECK(y.basis == top.below(static_cast<size_t>(std::ceil(std::log2(degree + 1)))), degree);
    CHECK(std::abs(y.scale / 0x1p39 - 1) < 1e-12, degree);
    CHECK(toy.worst_error(y, expected) < 0x1p-20, degree);
  }
}

TEST(transforms_match_their_terms) {
  InsecureRing toy(14);
  for (size_t round = 0; round < 10; ++round) {
    TransformShape shape{.inputs = 2, .outputs = 2, .period = size_t{1} << round};
    std::vector<Slots> diagonals;
    const i64 reach = round == 0 ? 0 : 24;
    for (size_t i = 0; i < 40; ++i) {
      shape.terms.push_back({i % 2, toy.random() % 2, 0,
                             3 * (static_cast<i64>(toy.random() % (2 * reach + 1)) - reach)});
      diagonals.push_back(toy.random_slots(shape.period, 0.2, true));
    }
    const Slots values[] = {toy.random_slots(512, 1, true), toy.random_slots(512, 1, true)};
    Slots expected[] = {Slots(512), Slots(512)};
    for (size_t i = 0; i < shape.terms.size(); ++i) {
      const Term& term = shape.terms[i];
      const Slots moved = rotated(values[term.input], term.baby);
      for (size_t j = 0; j < 512; ++j)
        expected[term.output][j] += diagonals[i][j % shape.period] * moved[j];
    }

    shape.split_offsets(static_cast<i64>(round % 3) * 12);
    const Basis basis = toy.parameters.at_level(14 - round);
    KeyPlan plan;
    shape.plan_keys(plan, toy.parameters, basis);
    const EvaluationKeys keys = toy.secret.make_keys(plan);
    const Evaluator evaluator(toy.context, keys);
    const Ciphertext x = toy.secret.encrypt(values[0], 14), y = toy.secret.encrypt(values[1], 14);
    const Ciphertext* inputs[] = {&x, &y};
    const auto outputs = LinearTransform(
                             toy.context, shape, [&](size_t i) { return diagonals[i]; }, 0x1p40)
                             .apply(evaluator, inputs, basis, true);
    for (size_t k = 0; k < 2; ++k) CHECK(toy.worst_error(outputs[k], expected[k]) < kTight, round);
    CHECK(evaluator.key_switches() ==
          shape.count_rotations().babies + shape.count_rotations().giants);
  }
}

TEST(a_bert_base_block_takes_square_root_many_rotations) {
  for (const auto& [folded, giants] : {std::pair(false, 15U), {true, 7U}}) {
    const auto count = DenseLayer{{}, 768, 768, 256, false, folded, 32}.shape().count_rotations();
    CHECK(count.babies == 3 * 31 && count.giants == 3 * giants, count.babies, count.giants);
  }
  // In a wider row, folding still halves the offsets exactly.
  CHECK((DenseLayer{{}, 768, 768, 1024, false, true, 0}.shape().terms.size() == 768));
  CHECK((DenseLayer{{}, 768, 3072, 1024, false, true, 0}.shape().terms.size() == size_t{3} * 896));
}

}  // namespace
}  // namespace fheformer::test
