#include "executor/program.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>
#include <string>

#include "ckks/table_bootstrap.hpp"

namespace fheformer {
namespace {

constexpr size_t kMaxDegree = 4095;
// In place of a level, for a register on the lowest prime alone.
constexpr size_t kPacked = SIZE_MAX, kShrunk = SIZE_MAX - 1;

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

// Checks one instruction against the levels of the registers so far, and notes the keys it needs.
struct Check {
  const Parameters& parameters;
  const Instruction& instruction;
  std::vector<size_t>& levels;
  KeyPlan& plan;
  size_t packet_period;
  size_t& selectors;  // in bytes

  void operator()(const op::Add& /*add*/) const {
    counts(2, 1);
    reads_exactly(0);
  }

  void operator()(const op::AddPlain& add) const {
    counts(1, 1);
    reads_exactly(0);
    table(add.constant);
    require(add.constant.rows() == 1, "a constant has one row");
  }

  void operator()(const op::Rotate& rotate) const {
    counts(1, 1);
    reads_exactly(0);
    need_key(plan, rotation_key(parameters, rotate.steps, basis(0)), basis(0));
  }

  void operator()(const op::Join& /*join*/) const {
    counts(2, 1);
    reads_exactly(0);
  }

  void operator()(const op::TwicePart& /*part*/) const {
    counts(1, 1);
    reads_exactly(0);
    need_key(plan, conjugation_key(parameters, basis(0)), basis(0));
  }

  void operator()(const op::Lower& /*lower*/) const {
    counts(1, 1);
    reads_at_least(1);
  }

  void operator()(const op::Multiply& /*multiply*/) const {
    counts(instruction.inputs.size() / 2 * 2, 1);
    reads_exactly(1);
    need_key(plan, relinearization_key(parameters, basis(1)), basis(1));
  }

  void operator()(const op::Transform& transform) const {
    table(transform.diagonals);
    require(transform.diagonals.rows() == transform.shape.terms.size() &&
                transform.diagonals.period == transform.shape.period,
            "a transform has one diagonal for each term");
    linear(transform.shape, 1);
    transform.shape.plan_keys(plan, parameters, basis(1));
  }

  void operator()(const op::Dense& dense) const {
    const DenseLayer& layer = dense.layer;
    period(layer.columns);
    require(layer.columns >= 2 || !(layer.cyclic || layer.folded),
            "a row of one column is neither cyclic nor folded");
    require(!layer.weights.empty() && layer.weights.size() == layer.outputs * layer.inputs,
            "the weights do not have their stated shape");
    linear(layer.shape(), layer.copies);
    layer.plan_keys(plan, parameters, basis(1));
  }

  void operator()(const op::Polynomial& polynomial) const {
    table(polynomial.coefficients);
    const size_t degree = polynomial.coefficients.rows() - 1;
    require(degree >= 1 && degree <= kMaxDegree, "a polynomial's degree is from 1 to 4095");
    require(polynomial.guard_depth >= 1 && polynomial.guard_depth <= parameters.levels(),
            "the guard does not fit the chain");
    counts(1, 2);
    const size_t start = polynomial.first_level(instruction.level);
    reads_at_least(start - instruction.level);
    need_key(plan, relinearization_key(parameters, parameters.at_level(start)),
             parameters.at_level(start));
  }

  void operator()(const op::Bootstrap& bootstrap) const {
    counts(std::min<size_t>(instruction.inputs.size(), 2), instruction.inputs.size());
    require(one_level(), "the inputs are at different levels");
    refreshes(bootstrap.period, {bootstrap.bound});
  }

  void operator()(const op::LookUp& step) const {
    (*this)(op::Bootstrap{step.period, 1});
    bfv::require_residues(std::vector<u64>(step.table.begin(), step.table.end()),
                          bfv::kPlainModulus, bfv::kPlainModulus);
    plan_table_keys(plan, parameters);
  }

  void operator()(const op::Expand& expand) const {
    const std::vector<size_t>& inputs = instruction.inputs;
    counts(expand.bounds.size(), std::min<size_t>(expand.bounds.size(), 2));
    require(inputs.size() <= 2, "it expands one input or two");
    require(expand.period == packet_period && inputs[0] % 2 == 0 &&
                inputs.back() == inputs[0] + inputs.size() - 1,
            "it reads a pair of inputs that no packet holds");
    refreshes(expand.period, expand.bounds);
    if (!expand.embeddings) return;
    const EmbeddingTable& table = *expand.embeddings;
    table.validate(packet_period, inputs.size());
    const size_t size = table.tokens * table.batch * selector_size(parameters, table.entries());
    require(selectors == 0 || selectors == size, "its table differs in size from an earlier one");
    selectors = size;
    for (const KeyId id : {kFromTfheKey, kTfheTraceKey}) need_key(plan, id, kLowest);
  }

  void operator()(const op::Shrink& shrink) const {
    counts(1, 1);
    require(instruction.level == 0 && input_level() == 0, "only level 0 can be shrunk");
    shrink.shape.validate(parameters);
    need_key(plan, kToResponseKey, kLowest);
  }

  void operator()(const op::Decide& decide) const {
    counts(instruction.inputs.size(), 1);
    require(instruction.level == 0, "only level 0 can be decided on");
    reads_exactly(0);
    decide.labelling.validate(parameters, instruction.inputs.size());
    for (const KeyId id : {kToResponseKey, kTfheDecisionKey}) need_key(plan, id, kLowest);
  }

 private:
  Basis basis(size_t depth) const { return parameters.at_level(instruction.level + depth); }
  size_t input_level() const { return levels[instruction.inputs[0]]; }

  bool one_level() const {
    return std::ranges::all_of(instruction.inputs,
                               [&](size_t input) { return levels[input] == input_level(); });
  }
  void counts(size_t inputs, size_t outputs) const {
    require(instruction.inputs.size() == inputs && instruction.outputs.size() == outputs,
            "the number of inputs or outputs is wrong");
  }
  void reads_at_least(size_t depth) const {
    require(one_level() && input_level() >= instruction.level + depth,
            "the inputs are too low, or at different levels");
  }
  void reads_exactly(size_t depth) const {
    require(one_level() && input_level() == instruction.level + depth,
            "an input is at the wrong level");
  }
  void refreshes(size_t slots, const std::vector<double>& bounds) const {
    for (const double bound : bounds)
      require(bound >= kMinBound && bound <= kMaxBound, "a bootstrap's bound is from 2^-4 to 2^16");
    BootstrapPlan(parameters, slots).plan_keys(plan, parameters, instruction.level);
  }
  void period(size_t slots) const {
    require(std::has_single_bit(slots) && slots <= parameters.slots(),
            "a period is a power of two up to the slot count");
  }
  void table(const SlotTable& rows) const {
    period(rows.period);
    require(!rows.values.empty() && rows.values.size() % rows.row_size() == 0,
            "a table has whole rows");
  }
  void linear(const TransformShape& shape, size_t copies) const {
    counts(shape.inputs / copies, shape.outputs);
    reads_at_least(1);
    std::set<size_t> written;
    for (const Term& term : shape.terms) {
      require(term.input < shape.inputs && term.output < shape.outputs,
              "a term's index is too large");
      written.insert(term.output);
    }
    require(written.size() == shape.outputs, "an output has no term");
    require(shape.giant_step == 0 || shape.count_rotations().giants <= shape.terms.size(),
            "the giant steps outnumber the terms");
  }
};

}  // namespace

Slots SlotTable::row(size_t index) const {
  const auto numbers = values.subspan(index * row_size(), row_size());
  if (!is_complex) return {numbers.begin(), numbers.end()};
  Slots slots(period);
  for (size_t j = 0; j < period; ++j) slots[j] = {numbers[2 * j], numbers[2 * j + 1]};
  return slots;
}

Program::Program(Parameters parameters, std::vector<size_t> input_levels,
                 std::vector<Instruction> instructions, std::vector<size_t> outputs)
    : parameters_(std::move(parameters)),
      input_levels_(std::move(input_levels)),
      instructions_(std::move(instructions)),
      outputs_(std::move(outputs)) {
  std::vector<size_t> levels = input_levels_;
  const auto in_chain = [this](size_t level) { return level <= parameters_.levels(); };
  const auto written = [&](size_t id) { return id < levels.size(); };
  require(std::ranges::all_of(levels, in_chain), "an input's level is above the chain's top");
  for (const Instruction& instruction : instructions_) {
    if (packet_period() != 0 && std::holds_alternative<op::Expand>(instruction.operation))
      packed_inputs_ = std::min(packed_inputs_ + instruction.inputs.size(), levels.size());
  }
  std::fill_n(levels.begin(), packed_inputs_, kPacked);
  for (const size_t level : levels)
    registers_.push_back({level == kPacked ? kLowest : parameters_.at_level(level)});
  for (size_t index = 0; index < instructions_.size(); ++index) {
    const Instruction& instruction = instructions_[index];
    try {
      require(in_chain(instruction.level), "the level is above the chain's top");
      require(!instruction.inputs.empty() && std::ranges::all_of(instruction.inputs, written),
              "it reads no register, or one that is not yet written");
      const bool expands = std::holds_alternative<op::Expand>(instruction.operation);
      const auto* shrink = std::get_if<op::Shrink>(&instruction.operation);
      const bool decides = std::holds_alternative<op::Decide>(instruction.operation);
      for (const size_t input : instruction.inputs) {
        require(expands ? levels[input] == kPacked : in_chain(levels[input]),
                "it reads a register in a form that it cannot take");
        registers_[input].last_use = index;
      }
      std::visit(
          Check{parameters_, instruction, levels, key_plan_, packet_period(), selector_size_},
          instruction.operation);
      for (const size_t output : instruction.outputs) {
        require(output == levels.size(), "registers are not numbered in the order of writing");
        const bool is_guard = std::holds_alternative<op::Polynomial>(instruction.operation) &&
                              output != instruction.outputs[0];
        const size_t level = is_guard ? 0 : instruction.level;
        const bool is_final = shrink != nullptr || decides;
        levels.push_back(is_final ? kShrunk : level);
        registers_.push_back({is_final ? kLowest : parameters_.at_level(level), index, index,
                              std::nullopt, decides});
        if (shrink != nullptr) registers_.back().shape = shrink->shape;
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument("instruction " + std::to_string(index) + ": " + error.what());
    }
  }
  require(std::ranges::all_of(outputs_, written), "an output register is never written");
  for (const size_t output : outputs_) {
    require(levels[output] != kPacked, "an output is a packet");
    registers_[output].last_use = instructions_.size();
  }
}

size_t Program::packet_period() const {
  const auto* first =
      instructions_.empty() ? nullptr : std::get_if<op::Expand>(&instructions_[0].operation);
  return first == nullptr ? 0 : first->period;
}

}  // namespace fheformer
