#include "executor/executor.hpp"

#include <stdexcept>

namespace fheformer {
namespace {

using Outputs = std::vector<Ciphertext>;

Outputs only(Ciphertext result) {
  Outputs outputs;
  outputs.push_back(std::move(result));
  return outputs;
}

}  // namespace

// One instruction. Every output has exactly its level's scale.
struct Executor::Step {
  const Evaluator& evaluator;
  const EvaluationKeys& keys;
  Shared& shared;
  const Instruction& instruction;
  std::vector<const Ciphertext*> inputs;
  ConstBytes selectors;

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
    ChebyshevEvaluator chebyshev(
        evaluator, *inputs[0],
        evaluator.parameters().at_level(polynomial.first_level(instruction.level)),
        ChebyshevEvaluator::Doubling::kMultiply);
    Outputs outputs = only(chebyshev.evaluate(series, scale()));
    // The guard may have made the series start, and so end, higher than asked.
    for (size_t prime = basis(0).low; prime < outputs[0].basis.low; ++prime) {
      for (Poly& poly : outputs[0].polys) poly.release(prime);
    }
    outputs[0].basis = basis(0);
    outputs.push_back(chebyshev.guard(polynomial.guard_depth, evaluator.parameters().at_level(0)));
    // A few percent off at most, where only the order of magnitude matters.
    outputs[1].scale = evaluator.parameters().scale(0);
    return outputs;
  }

  Outputs operator()(const op::Bootstrap& bootstrap) const {
    return bootstrapper(bootstrap.period)
        .refresh(evaluator, inputs, bootstrap.bound, instruction.level);
  }

  Outputs operator()(const op::LookUp& step) const {
    const bfv::LookUp& tables =
        shared.tables ? *shared.tables
                      : shared.tables.emplace(evaluator.context().tables(), keys.tables());
    return look_up(evaluator, bootstrapper(step.period), tables, inputs,
                   {step.table.begin(), step.table.end()}, instruction.level);
  }

  Outputs operator()(const op::Expand& expand) const {
    const auto raised = [&](const Ciphertext& packet) {
      return bootstrapper(expand.period)
          .expand(evaluator, packet, expand.bounds, instruction.level);
    };
    if (!expand.embeddings) return raised(*inputs[0]);
    ConstBytes bytes = keys.tfhe(kTfheTraceKey);
    const tfhe::TraceKey& trace =
        shared.trace ? *shared.trace : shared.trace.emplace(evaluator.context().tfhe(), bytes);
    Ciphertext rows = look_up_embeddings(evaluator, trace, *expand.embeddings, expand.period,
                                         expand.bounds, selectors);
    rows.scale = inputs[0]->scale;
    return raised(evaluator.add(*inputs[0], rows));
  }

  Outputs operator()(const op::Shrink& step) const {
    return only(shrink(evaluator, *inputs[0], step.shape));
  }

  Outputs operator()(const op::Decide& decide) const {
    const tfhe::Decider& decider =
        shared.decider ? *shared.decider
                       : shared.decider.emplace(evaluator.context().tfhe(),
                                                evaluator.parameters().recipe().response_degree,
                                                keys.tfhe(kTfheDecisionKey));
    return only(label(evaluator, decider, inputs, decide.labelling));
  }

 private:
  const Bootstrapper& bootstrapper(size_t period) const {
    const std::scoped_lock lock(shared.building);
    return shared.bootstrappers.try_emplace(period, evaluator.context(), period).first->second;
  }
  Basis basis(size_t depth) const {
    return evaluator.parameters().at_level(instruction.level + depth);
  }
  double scale() const { return evaluator.parameters().scale(instruction.level); }
  double plaintext_scale() const {
    return scale() * evaluator.parameters().top_value(basis(1)) / inputs[0]->scale;
  }
};

Executor::Executor(const Context& context, const Program& program, const EvaluationKeys& keys,
                   const Executor* sibling)
    : context_(&context),
      program_(&program),
      keys_(&keys),
      shared_(sibling != nullptr ? sibling->shared_ : std::make_shared<Rebuildable<Shared>>()) {
  if (sibling != nullptr && (sibling->context_ != context_ || sibling->keys_ != keys_))
    throw std::invalid_argument("the sibling has another context or other keys");
  if (program.parameters() != context.parameters || keys.parameters() != context.parameters ||
      !keys.covers(program.key_plan())) {
    throw std::invalid_argument("the evaluation keys do not fit this program");
  }
  for (const auto& [id, basis] : program.key_plan()) context.device().prepare(keys.find(id, basis));
}

Outputs Executor::execute(const Evaluator& evaluator, const Instruction& instruction,
                          std::vector<const Ciphertext*> inputs, ConstBytes selectors) {
  return std::visit(
      Step{evaluator, *keys_, shared_->here(), instruction, std::move(inputs), selectors},
      instruction.operation);
}

}  // namespace fheformer
