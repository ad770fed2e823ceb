// Bootstrapping and whole programs.
#include <cmath>
#include <cstring>

#include "executor/evaluation.hpp"
#include "tests/fixture.hpp"

namespace fheformer::test {
namespace {

void check_bootstraps(InsecureRing& toy, std::initializer_list<size_t> periods, double allowed) {
  for (const size_t period : periods) {
    KeyPlan plan;
    BootstrapPlan(toy.parameters, period).plan_keys(plan, toy.parameters, 4);
    const EvaluationKeys keys = toy.secret.make_keys(plan);
    const Evaluator evaluator(toy.context, keys);
    const Bootstrapper bootstrapper(toy.context, period);
    for (const auto& [count, bound, level] :
         {std::tuple(1U, 1.0, 4U), {2, 300.0, 2}, {2, 0.1, 0}}) {
      const Slots values[] = {toy.random_slots(period, bound), toy.random_slots(period, bound)};
      const Ciphertext x = toy.secret.encrypt(values[0], 1), y = toy.secret.encrypt(values[1], 1);
      const Ciphertext* inputs[] = {&x, &y};
      const auto outputs = bootstrapper.refresh(evaluator, {inputs, count}, bound, level);
      CHECK(outputs.size() == count);
      for (size_t k = 0; k < count; ++k) {
        CHECK(outputs[k].basis == toy.parameters.at_level(level) &&
              outputs[k].scale == toy.parameters.scale(level));
        const double error = toy.worst_error(outputs[k], values[k]) / bound;
        CHECK(error < allowed, period, bound, std::log2(error));
      }
    }
  }
}

TEST(bootstraps_refresh_full_and_sparse_slots_under_two_recipes) {
  // The head has four rotations here, so at period 512 it is half a trace and half a stage.
  InsecureRing toy(4, true, 11);
  Recipe other = sample_recipe(11, 4, true, 40, 8, 4);
  other.message_ratio = 512;
  other.sparse_weight = 40;
  other.eval_mod_range = 14.5;
  other.eval_mod_degree = 27;
  other.doublings = 2;
  other.lowering = other.raising = even_stages(10, 3);
  InsecureRing second(other);
  check_bootstraps(toy, {2, 64, 512, 1024}, 0x1p-17);
  check_bootstraps(second, {16, 1024}, 0x1p-16);
}

// x -> bootstrap(rotate(x)^2) + 1, then a guarded series.
Program sample_program(const Parameters& parameters) {
  static const std::vector<double> one{1}, series{0.5, 0, 0.25, 0.125};
  return {parameters,
          {1},
          {{op::Rotate{3}, {0}, {1}, 1},
           {op::Multiply{}, {1, 1}, {2}, 0},
           {op::Bootstrap{64, 1}, {2}, {3}, 7},
           {op::Polynomial{{series, 1}, 7}, {3}, {4, 5}, 1},
           {op::AddPlain{{one, 1}}, {4}, {6}, 1}},
          {6, 5}};
}

using Buffer = std::vector<std::uint8_t>;

Buffer sample_request(InsecureRing& toy, const Slots& values) {
  Buffer request(ciphertext_size(toy.parameters, 4, true));
  write_ciphertext(toy.context, toy.secret.encrypt(values, 1), 4, request);
  return request;
}

Buffer saved(const Evaluation& evaluation, size_t id) {
  Buffer bytes(evaluation.saved_size(id));
  evaluation.save(id, bytes);
  return bytes;
}

Ciphertext output(const Context& context, const Evaluation& evaluation, size_t index,
                  size_t level) {
  Buffer bytes(evaluation.output_size(index));
  evaluation.write_output(index, bytes);
  Ciphertext x = read_ciphertext(context, kResponsePrimes, false, bytes);
  x.scale = context.parameters.scale(level);
  return x;
}

TEST(every_kernel_set_and_thread_count_gives_the_same_bits) {
  InsecureRing toy(7, true);
  const Program program = sample_program(toy.parameters);
  const EvaluationKeys keys = toy.secret.make_keys(program.key_plan());
  const Slots values = toy.random_slots(64);
  const Buffer request = sample_request(toy, values);
  Buffer first;
  Slots expected = rotated(values, 3), guard = expected;
  for (size_t j = 0; j < 64; ++j) {
    const double angle = std::acos(std::norm(expected[j]));
    expected[j] = 1.5 + 0.25 * std::cos(2 * angle) + 0.125 * std::cos(3 * angle);
    guard[j] = std::cos(128 * angle);
  }

  size_t threads = 0;
  for (const KernelSet* kernels : kernels_under_test()) {
    const Context context(toy.parameters, *kernels, ++threads);
    Executor executor(context, program, keys);
    Evaluation evaluation(executor, {request});
    evaluation.run(5);
    CHECK(toy.worst_error(output(context, evaluation, 0, 1), expected) < 0x1p-15, kernels->name);
    CHECK(toy.worst_error(output(context, evaluation, 1, 0), guard) < 0.1, kernels->name);
    if (first.empty()) first = saved(evaluation, 6);
    CHECK(saved(evaluation, 6) == first, kernels->name);
  }
}

// Three chains that each rotate, square and bootstrap, and then their sum.
Program wide_program(const Parameters& parameters) {
  std::vector<Instruction> steps;
  for (size_t chain = 0, id = 1; chain < 3; ++chain, id += 3) {
    steps.push_back({op::Rotate{static_cast<i64>(chain) + 1}, {0}, {id}, 1, 10});
    steps.push_back({op::Multiply{}, {id, id}, {id + 1}, 0, 10});
    steps.push_back({op::Bootstrap{64, 1}, {id + 1}, {id + 2}, 1, 100});
  }
  steps.push_back({op::Add{}, {3, 6}, {10}, 1});
  steps.push_back({op::Add{}, {10, 9}, {11}, 1});
  return {parameters, {1}, steps, {11}};
}

TEST(only_ready_instructions_run_ahead_and_only_within_the_spare_memory) {
  const InsecureRing toy(1, true);
  const Program program = wide_program(toy.parameters);
  std::vector<double> seconds(11);
  // A rotation holds its input, its output and its scratch: 8 + 8 + 10 limbs.
  for (const auto& [spare, count] : {std::pair(0U, 1U), {25, 1}, {26, 2}, {52, 3}, {9999, 3}}) {
    Window window(program, 0, 11, spare, seconds);
    for (size_t chain = 0; chain < count; ++chain) CHECK(window.start() == 3 * chain, spare);
    CHECK(!window.start(), spare);
    window.finish(3 * (count - 1));
    CHECK(window.retire() == (count == 1), spare);
    CHECK(window.start() == 3 * count - 2, spare);
  }
}

TEST(side_by_side_gives_the_same_bits_even_after_an_interrupt) {
  InsecureRing toy(1, true);
  const Program program = wide_program(toy.parameters);
  const EvaluationKeys keys = toy.secret.make_keys(program.key_plan());
  const Buffer request = sample_request(toy, toy.random_slots(64));
  Executor executor(toy.context, program, keys);
  Evaluation in_order(executor, {request});
  in_order.run(11);
  for (size_t stop = 1; stop <= 11; stop += 2) {
    const Context context(toy.parameters, select_kernels(""), 2 + stop % 3);
    Executor fresh(context, program, keys);
    Evaluation evaluation(fresh, {request});
    size_t reported = 0;
    const auto interrupt = [&](size_t done) {
      CHECK(done == ++reported);
      if (done == stop) throw std::invalid_argument("stop");
    };
    CHECK(rejects([&] { evaluation.run(11, interrupt, 9999); }), stop);
    evaluation.run(11, {}, 9999);
    CHECK(saved(evaluation, 11) == saved(in_order, 11), stop);
  }
}

TEST(an_evaluation_goes_on_from_saved_registers_and_refuses_wrong_ones) {
  InsecureRing toy(7, true);
  const Program program = sample_program(toy.parameters);
  const EvaluationKeys keys = toy.secret.make_keys(program.key_plan());
  const Buffer request = sample_request(toy, toy.random_slots(64));
  Executor executor(toy.context, program, keys);
  Evaluation whole(executor, {request});
  whole.run(5);

  auto last = std::make_unique<Evaluation>(executor, std::vector<ConstBytes>{request});
  for (size_t done = 1; done <= 5; ++done) {
    last->run(done);
    auto next = std::make_unique<Evaluation>(executor, std::vector<ConstBytes>{request}, done);
    for (const size_t id : next->live()) next->restore(id, saved(*last, id));
    last = std::move(next);
  }
  CHECK(last->live() == std::vector<size_t>({5, 6}));
  CHECK(saved(*last, 5) == saved(whole, 5) && saved(*last, 6) == saved(whole, 6));

  const Buffer good = saved(whole, 6);
  Evaluation late(executor, {request}, 4);
  CHECK(rejects([&] { late.run(5); }));            // its input is missing
  CHECK(rejects([&] { late.restore(6, good); }));  // not yet written
  CHECK(rejects([&] { late.restore(1, good); }));  // no longer needed
  CHECK(rejects([&] { late.restore(5, good); }));  // at another level
  CHECK(rejects([&] { late.restore(7, good); }));
  CHECK(rejects([&] { late.run(3); }) && rejects([&] { late.run(6); }));
  CHECK(rejects([&] { Evaluation(executor, {request}, 6); }));
  for (const size_t at : {size_t{0}, good.size() - 16}) {  // the scale, and the last residues
    Buffer bad = good;
    std::memset(bad.data() + at, 0xff, at == 0 ? sizeof(double) : 16);
    CHECK(rejects([&] { late.restore(4, bad); }), at);
  }
  late.restore(4, good);
  late.drop(4);
  CHECK(rejects([&] { saved(late, 4); }));
}

TEST(malformed_programs_and_short_keys_are_refused) {
  const InsecureRing toy(7, true);
  const auto refused = [&](const Instruction& instruction) {
    return rejects([&] { Program(toy.parameters, {2, 1}, {instruction}, {}); });
  };
  const std::vector<double> table(6);
  CHECK(!refused({op::Add{}, {0, 0}, {2}, 2}));
  CHECK(refused({op::Add{}, {0, 1}, {2}, 1}));
  CHECK(refused({op::Add{}, {0, 2}, {2}, 2}));
  CHECK(refused({op::Add{}, {0, 0}, {3}, 2}));
  CHECK(refused({op::Multiply{}, {0}, {2}, 1}));
  CHECK(refused({op::AddPlain{{table, 6}}, {0}, {2}, 2}));
  CHECK(refused({op::Polynomial{{table, 1}, 1}, {0}, {2, 3}, 0}));
  CHECK(refused({op::Bootstrap{48, 1}, {0}, {2}, 1}));
  CHECK(refused({op::Bootstrap{64, NAN}, {0}, {2}, 1}));
  CHECK(refused({op::Bootstrap{64, 1}, {0}, {2}, 8}));

  const Program program = sample_program(toy.parameters);
  KeyPlan plan = program.key_plan();
  --plan.at(from_sparse_key(toy.parameters, 0)).low;
  const EvaluationKeys keys = toy.secret.make_keys(plan);
  CHECK(rejects([&] { Executor(toy.context, program, keys); }));
}

}  // namespace
}  // namespace fheformer::test
