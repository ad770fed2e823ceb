// A straight-line program over ciphertext registers, each written once. It mirrors
// fheformer/ir/program.py, which says what each operation computes.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>

#include "ckks/bootstrap.hpp"
#include "ckks/chebyshev.hpp"
#include "ckks/compression.hpp"
#include "ckks/dense.hpp"
#include "ckks/embedding.hpp"
#include "ckks/label.hpp"

namespace fheformer {

// Rows of `period` slots. The memory belongs to whoever built the program.
struct SlotTable {
  std::span<const double> values;
  size_t period = 1;
  bool is_complex = false;  // a slot is then two values: its real and its imaginary part

  size_t row_size() const { return is_complex ? 2 * period : period; }
  size_t rows() const { return values.size() / row_size(); }
  Slots row(size_t index) const;
};

namespace op {

struct Add {};
struct AddPlain {
  SlotTable constant;
};
struct Rotate {
  i64 steps;
};
struct Join {};
struct TwicePart {
  bool imaginary;
};
struct Lower {};
struct Multiply {};
struct Transform {
  TransformShape shape;
  SlotTable diagonals;  // one for each term
};
struct Dense {
  DenseLayer layer;
};
struct Polynomial {
  SlotTable coefficients;
  size_t guard_depth;  // the second output is T_(2^guard_depth) of the input, at level 0

  size_t first_level(size_t result_level) const {
    return std::max(result_level + series_depth(coefficients.rows() - 1), guard_depth);
  }
};
struct Bootstrap {
  size_t period;
  double bound;
};
struct LookUp {
  size_t period;
  std::span<const std::int32_t> table;
};
struct Expand {
  size_t period;
  std::vector<double> bounds;
  std::optional<EmbeddingTable> embeddings = std::nullopt;  // added to what the packet holds
};
struct Shrink {
  OutputShape shape;
};
struct Decide {
  Labelling labelling;
};

}  // namespace op

struct Instruction {
  std::variant<op::Add, op::AddPlain, op::Rotate, op::Join, op::TwicePart, op::Lower, op::Multiply,
               op::Transform, op::Dense, op::Polynomial, op::Bootstrap, op::LookUp, op::Expand,
               op::Shrink, op::Decide>
      operation;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  size_t level;        // of the first output
  size_t scratch = 0;  // predicted, in limbs, besides the inputs and outputs
};

struct Register {
  Basis basis;
  // Indices of instructions. An output of the program is last used one past the end.
  size_t writer = 0, last_use = 0;
  std::optional<OutputShape> shape = std::nullopt;  // set if it is shrunk
  bool is_label = false;
};

class Program {
 public:
  // Registers are numbered in the order of writing, inputs first. Throws, naming the instruction,
  // unless every register, level and table fits: nothing later checks again.
  Program(Parameters parameters, std::vector<size_t> input_levels,
          std::vector<Instruction> instructions, std::vector<size_t> outputs);

  const Parameters& parameters() const { return parameters_; }
  const std::vector<size_t>& input_levels() const { return input_levels_; }
  const std::vector<Instruction>& instructions() const { return instructions_; }
  const std::vector<size_t>& outputs() const { return outputs_; }
  const std::vector<Register>& registers() const { return registers_; }
  const KeyPlan& key_plan() const { return key_plan_; }
  // If the program starts with an Expand, its inputs come in packets of this period. Otherwise 0.
  size_t packet_period() const;
  // The first so many inputs are in the packets. Any others come from an earlier program.
  size_t packed_inputs() const { return packed_inputs_; }
  // Of the last part of a request, if the server looks the embeddings up. Otherwise 0.
  size_t selector_size() const { return selector_size_; }

 private:
  Parameters parameters_;
  std::vector<size_t> input_levels_;
  std::vector<Instruction> instructions_;
  std::vector<size_t> outputs_;
  std::vector<Register> registers_;
  KeyPlan key_plan_;
  size_t packed_inputs_ = 0, selector_size_ = 0;
};

}  // namespace fheformer
