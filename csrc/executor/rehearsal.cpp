#include "executor/rehearsal.hpp"

#include <cstring>
#include <deque>

#include "executor/evaluation.hpp"

namespace fheformer {
namespace {

Program ckks_part(const Program& program) {
  std::vector<Instruction> steps = program.instructions();
  for (Instruction& step : steps) {
    if (const auto* look_up = std::get_if<op::LookUp>(&step.operation)) {
      step.operation = op::Bootstrap{look_up->period, 1};
    } else if (const auto* decide = std::get_if<op::Decide>(&step.operation)) {
      step.operation = op::Shrink{decide->labelling.logits};
      step.inputs.resize(1);
    } else if (auto* expand = std::get_if<op::Expand>(&step.operation)) {
      expand->embeddings.reset();
    }
  }
  return {program.parameters(), program.input_levels(), std::move(steps), program.outputs()};
}

void run_on_zeros(Executor& executor) {
  const Program& program = executor.program();
  const Parameters& parameters = program.parameters();
  const size_t inputs = program.input_levels().size(), period = program.packet_period();
  const size_t sent = period == 0 ? inputs : program.packed_inputs();
  const size_t together = period == 0 ? 1 : inputs_per_packet(parameters, period);
  std::map<size_t, std::vector<std::uint8_t>> zeros;  // by size
  std::vector<ConstBytes> request, carried;
  for (size_t id = 0; id < inputs; ++id) {
    if (id < sent && id % together != 0) continue;
    const size_t size = ciphertext_size(parameters, program.registers()[id].basis.low, id < sent) +
                        (id < sent ? 0 : sizeof(double));
    std::vector<std::uint8_t>& blob = zeros.try_emplace(size, size).first->second;
    (id < sent ? request : carried).emplace_back(blob);
    const double scale = parameters.scale(program.input_levels()[id]);
    if (id >= sent) std::memcpy(blob.data(), &scale, sizeof scale);
  }
  Evaluation(executor, request, 0, carried).run(program.instructions().size());
}

}  // namespace

void rehearse(const Context& context, std::span<const Program* const> programs,
              const std::function<void()>& pause) {
  std::deque<Program> parts;
  KeyPlan plan;
  for (const Program* program : programs) {
    parts.push_back(ckks_part(*program));
    for (const auto& [id, basis] : parts.back().key_plan()) need_key(plan, id, basis);
  }
  EvaluationKeys keys(context.parameters);
  for (const auto& [id, basis] : plan)
    keys.insert(id, basis, {key_gadget(context.parameters, id, basis), {}, {}});
  std::deque<Executor> executors;
  for (const Program& part : parts)
    executors.emplace_back(context, part, keys, executors.empty() ? nullptr : &executors.front());
  pause();
  for (Executor& executor : executors) {
    run_on_zeros(executor);
    pause();
  }
}

}  // namespace fheformer
