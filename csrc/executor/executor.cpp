#include "executor/executor.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>

namespace fheformer {
namespace {

using Outputs = std::vector<Ciphertext>;

Outputs only(Ciphertext result) {
  Outputs outputs;
  outputs.push_back(std::move(result));
  return outputs;
}

// One instruction. Every output has exactly its level's scale.
struct Step {
  const Evaluator& evaluator;
  std::map<BootstrapKind, Bootstrapper>& bootstrappers;
  const Instruction& instruction;
  std::vector<const Ciphertext*> inputs;

  Outputs operator()(const op::Add& /*add*/) const {
    return only(evaluator.add(*inputs[0], *inputs[1]));
  }

  Outputs operator()(const op::AddPlain& add) const {
    const Expression sum{.weighted = {{inputs[0], {1}}}, .constant = add.constant.row(0)};
    return only(evaluator.evaluate_linear(sum, basis(0), inputs[0]->scale));
  }

  Outputs operator()(const op::Rotate& rotate) const {
    return only(evaluator.rotate(*inputs[0], rotate.steps));
  }

  Outputs operator()(const op::Join& /*join*/) const {
    return only(evaluator.join(*inputs[0], *inputs[1], basis(0)));
  }

  Outputs operator()(const op::TwicePart& part) const {
    const Ciphertext& x = *inputs[0];
    return only(part.imaginary ? evaluator.twice_imaginary(x) : evaluator.twice_real(x));
  }

  Outputs operator()(const op::Lower& /*lower*/) const {
    return only(evaluator.lower(*inputs[0], instruction.level));
  }

  Outputs operator()(const op::Multiply& /*multiply*/) const {
    Expression sum;
    for (size_t i = 0; i < inputs.size(); i += 2)
      sum.products.push_back({inputs[i], inputs[i + 1]});
    return only(evaluator.evaluate(sum, basis(1), inputs[0]->scale * inputs[1]->scale));
  }

  Outputs operator()(const op::Transform& transform) const {
    const auto diagonal = [&](size_t term) { return transform.diagonals.row(term); };
    return LinearTransform(evaluator.context(), transform.shape, diagonal, plaintext_scale())
        .apply(evaluator, inputs, basis(1), true);
  }

  Outputs operator()(const op::Dense& dense) const {
    return dense.layer.apply(evaluator, inputs, basis(1), plaintext_scale());
  }

  Outputs operator()(const op::Polynomial& polynomial) const {
    Series series;
    for (size_t k = 0; k < polynomial.coefficients.rows(); ++k)
      series.push_back(polynomial.coefficients.row(k));
    ChebyshevEvaluator chebyshev(evaluator, *inputs[0],
                                 at_level(polynomial.first_level(instruction.level)),
                                 ChebyshevEvaluator::Doubling::kMultiply);
    Outputs outputs = only(chebyshev.evaluate(series, scale()));
    // The guard may have made the series start, and so end, higher than asked.
    for (size_t prime = basis(0).low; prime < outputs[0].basis.low; ++prime) {
      for (Poly& poly : outputs[0].polys) poly.release(prime);
    }
    outputs[0].basis = basis(0);
    outputs.push_back(chebyshev.guard(polynomial.guard_depth, at_level(0)));
    // A few percent off at most, where only the order of magnitude matters.
    outputs[1].scale = evaluator.parameters().scale(0);
    return outputs;
  }

  Outputs operator()(const op::Bootstrap& bootstrap) const {
    return bootstrapper(bootstrap.kind)
        .refresh(evaluator, inputs, bootstrap.bound, instruction.level);
  }

  Outputs operator()(const op::Expand& expand) const {
    return bootstrapper(expand.kind)
        .expand(evaluator, *inputs[0], expand.bounds, instruction.level);
  }

  Outputs operator()(const op::Shrink& step) const {
    return only(shrink(evaluator, *inputs[0], step.shape));
  }

 private:
  const Bootstrapper& bootstrapper(BootstrapKind kind) const {
    return bootstrappers.try_emplace(kind, evaluator.context(), kind).first->second;
  }
  Basis basis(size_t depth) const { return at_level(instruction.level + depth); }
  double scale() const { return evaluator.parameters().scale(instruction.level); }
  double plaintext_scale() const {
    return scale() * evaluator.parameters().top_value(basis(1)) / inputs[0]->scale;
  }
};

}  // namespace

Executor::Executor(const Context& context, const Program& program, const EvaluationKeys& keys)
    : context_(&context),
      program_(&program),
      keys_(&keys),
      last_use_(program.input_levels().size()) {
  if (program.parameters() != context.parameters || keys.parameters() != context.parameters ||
      !keys.covers(program.key_plan())) {
    throw std::invalid_argument("the evaluation keys do not fit this program");
  }
  const std::vector<Instruction>& instructions = program.instructions();
  for (size_t index = 0; index < instructions.size(); ++index) {
    last_use_.resize(last_use_.size() + instructions[index].outputs.size(), index);
    for (const size_t input : instructions[index].inputs) last_use_[input] = index;
  }
  for (const size_t output : program.outputs()) last_use_[output] = instructions.size();
}

Executor::Result Executor::run(std::vector<Ciphertext> inputs,
                               const std::function<void(size_t)>& progress) {
  const std::vector<size_t>& levels = program_->input_levels();
  const auto basis = [packed = program_->packet_period() != 0](size_t level) {
    return packed ? kLowest : at_level(level);
  };
  if (!std::ranges::equal(inputs, levels, {}, &Ciphertext::basis, basis)) {
    throw std::invalid_argument("the ciphertexts are not the program's inputs in number or level");
  }
  const std::scoped_lock lock(running_);
  const Evaluator evaluator(*context_, *keys_);
  std::vector<Ciphertext> registers = std::move(inputs);
  registers.resize(last_use_.size());

  Result result;
  context_->ring.threads().take_loop_seconds();
  for (const Instruction& instruction : program_->instructions()) {
    const auto start = std::chrono::steady_clock::now();
    Step step{evaluator, bootstrappers_, instruction, {}};
    for (const size_t input : instruction.inputs) step.inputs.push_back(&registers[input]);
    std::ranges::move(std::visit(step, instruction.operation), &registers[instruction.outputs[0]]);
    for (const auto* ids : {&instruction.inputs, &instruction.outputs}) {
      for (const size_t id : *ids) {
        if (last_use_[id] == result.seconds.size()) registers[id] = {};
      }
    }
    result.seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    if (progress) progress(result.seconds.size());
  }

  result.loop_seconds = context_->ring.threads().take_loop_seconds();
  for (const size_t output : program_->outputs()) {
    const Ciphertext& value = registers[output];
    const Primes primes = context_->parameters.primes(value.basis);
    result.outputs.push_back(
        {{context_->ring.copy(value.polys[0], primes), context_->ring.copy(value.polys[1], primes)},
         value.basis,
         value.scale});
  }
  result.key_switches = evaluator.key_switches();
  return result;
}

}  // namespace fheformer
