// Programs, which cross from Python once.
#include <numeric>
#include <set>

#include "bindings/owned_program.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

constexpr i64 kMaxOffset = i64{1} << 17;

template <class T>
Array<T> matrix(const py::handle& source) {
  auto array = source.cast<Array<T>>();
  if (array.ndim() != 2 || array.size() == 0)
    throw std::invalid_argument("a table is not a matrix");
  return array;
}

template <class T>
SlotTable hold(const py::handle& source, std::vector<py::object>& arrays) {
  constexpr size_t kParts = std::is_same_v<T, Complex> ? 2 : 1;
  const Array<T> array = matrix<T>(source);
  arrays.push_back(array);
  return {
      {reinterpret_cast<const double*>(array.data()), kParts * static_cast<size_t>(array.size())},
      static_cast<size_t>(array.shape(1)),
      kParts == 2};
}

// Rows of (output, input, offset).
TransformShape transform_shape(const py::handle& source, size_t inputs, size_t outputs,
                               i64 giant_step) {
  const Array<i64> terms = matrix<i64>(source);
  if (terms.shape(1) != 3) throw std::invalid_argument("a term has three numbers");
  TransformShape shape{.inputs = inputs, .outputs = outputs};
  for (py::ssize_t i = 0; i < terms.shape(0); ++i) {
    const Term term{static_cast<size_t>(terms.at(i, 0)), static_cast<size_t>(terms.at(i, 1)), 0,
                    terms.at(i, 2)};
    if (term.output >= outputs || term.input >= inputs || term.baby < -kMaxOffset ||
        term.baby > kMaxOffset) {
      throw std::invalid_argument("a term's index or offset is too large");
    }
    shape.terms.push_back(term);
  }
  shape.split_offsets(giant_step);
  return shape;
}

std::optional<EmbeddingTable> embedding_table(const py::dict& attrs,
                                              std::vector<py::object>& arrays) {
  if (!attrs.contains("words")) return std::nullopt;
  const auto held = [&](const Array<float>& array) {
    arrays.push_back(array);
    return std::span(array.data(), static_cast<size_t>(array.size()));
  };
  const auto offsets = attrs["offsets"].cast<Array<float>>();
  if (offsets.ndim() != 3) throw std::invalid_argument("the offsets have three axes");
  const Array<float> words = matrix<float>(attrs["words"]),
                     vectors = matrix<float>(attrs["vectors"]);
  if (words.shape(1) != offsets.shape(2) || vectors.shape(1) != offsets.shape(2))
    throw std::invalid_argument("the embeddings differ in width");
  return EmbeddingTable{held(words),
                        held(offsets),
                        held(vectors),
                        static_cast<size_t>(offsets.shape(2)),
                        static_cast<size_t>(offsets.shape(0)),
                        static_cast<size_t>(offsets.shape(1)),
                        attrs["epsilon"].cast<std::optional<double>>(),
                        attrs["rows"].cast<size_t>(),
                        attrs["batch"].cast<size_t>(),
                        attrs["firsts"].cast<std::vector<i64>>()};
}

Instruction read_instruction(const py::handle& source, std::vector<py::object>& arrays) {
  Instruction result{{},
                     source.attr("inputs").cast<std::vector<size_t>>(),
                     source.attr("outputs").cast<std::vector<size_t>>(),
                     source.attr("level").cast<size_t>()};
  const auto scratch = source.attr("scratch").cast<double>();
  if (scratch > 0) result.scratch = static_cast<size_t>(std::min(scratch, 0x1p32));
  const auto name = source.attr("op").attr("value").cast<std::string>();
  const auto attrs = source.attr("attrs").cast<py::dict>();
  const auto table = [&](const char* key) {
    if (py::isinstance<py::array_t<Complex>>(attrs[key])) return hold<Complex>(attrs[key], arrays);
    return hold<double>(attrs[key], arrays);
  };
  const auto period = [&] { return attrs["period"].cast<size_t>(); };
  const auto giant_step = [&] { return attrs["giant_step"].cast<i64>(); };

  if (name == "add") {
    result.operation = op::Add{};
  } else if (name == "add_plain") {
    result.operation = op::AddPlain{table("constant")};
  } else if (name == "rotate") {
    result.operation = op::Rotate{attrs["steps"].cast<i64>()};
  } else if (name == "join") {
    result.operation = op::Join{};
  } else if (name == "twice_real" || name == "twice_imaginary") {
    result.operation = op::TwicePart{name == "twice_imaginary"};
  } else if (name == "lower") {
    result.operation = op::Lower{};
  } else if (name == "multiply") {
    result.operation = op::Multiply{};
  } else if (name == "transform") {
    op::Transform transform{
        transform_shape(attrs["terms"], result.inputs.size(), result.outputs.size(), giant_step()),
        table("diagonals")};
    transform.shape.period = transform.diagonals.period;
    result.operation = std::move(transform);
  } else if (name == "dense") {
    const Array<float> weights = matrix<float>(attrs["weights"]);
    arrays.push_back(weights);
    result.operation = op::Dense{{{weights.data(), static_cast<size_t>(weights.size())},
                                  static_cast<size_t>(weights.shape(0)),
                                  static_cast<size_t>(weights.shape(1)),
                                  attrs["columns"].cast<size_t>(),
                                  attrs["cyclic"].cast<bool>(),
                                  attrs["folded"].cast<bool>(),
                                  giant_step(),
                                  attrs.attr("get")("copies", 1).cast<size_t>()}};
  } else if (name == "polynomial") {
    result.operation = op::Polynomial{table("coefficients"), attrs["guard_depth"].cast<size_t>()};
  } else if (name == "bootstrap") {
    result.operation = op::Bootstrap{period(), attrs["bound"].cast<double>()};
  } else if (name == "look_up") {
    const auto entries = attrs["table"].cast<Array<std::int32_t>>();
    arrays.push_back(entries);
    result.operation = op::LookUp{period(), {entries.data(), static_cast<size_t>(entries.size())}};
  } else if (name == "expand") {
    result.operation = op::Expand{period(), attrs["bounds"].cast<std::vector<double>>(),
                                  embedding_table(attrs, arrays)};
  } else if (name == "shrink") {
    result.operation = op::Shrink{{period(), attrs["bound"].cast<double>()}};
  } else if (name == "decide") {
    result.operation = op::Decide{{{period(), attrs["bound"].cast<double>()},
                                   attrs["places"].cast<std::vector<size_t>>(),
                                   attrs["threshold"].cast<std::optional<double>>(),
                                   attrs["health_limit"].cast<double>(),
                                   attrs["health_period"].cast<size_t>(),
                                   attrs["health_places"].cast<std::vector<size_t>>()}};
  } else {
    throw std::invalid_argument("unknown operation '" + name + "'");
  }
  return result;
}

OwnedProgram make_program(const Parameters& parameters, std::vector<size_t> input_levels,
                          const py::iterable& instructions, std::vector<size_t> outputs) {
  std::vector<py::object> arrays;
  std::vector<Instruction> read;
  for (const py::handle instruction : instructions)
    read.push_back(read_instruction(instruction, arrays));
  return {std::move(arrays),
          Program(parameters, std::move(input_levels), std::move(read), std::move(outputs))};
}

// As fheformer/ir/splits.py names them.
using Counts = std::tuple<size_t, size_t, size_t, size_t, size_t, size_t, i64>;

Counts counts(const TransformShape& shape) {
  const TransformShape::Rotations rotations = shape.count_rotations();
  std::set<i64> steps;
  for (const Term& term : shape.terms) steps.insert(term.baby);
  i64 stride = 0;
  for (const i64 step : steps) stride = std::gcd(stride, step);
  return {shape.terms.size(),
          rotations.decompositions,
          rotations.babies,
          rotations.giants,
          shape.period,
          steps.size(),
          stride};
}

std::vector<Counts> counts(std::span<const DftStage> stages) {
  std::vector<Counts> all;
  all.reserve(stages.size());
  for (const DftStage& stage : stages) all.push_back(counts(stage.shape()));
  return all;
}

}  // namespace

void bind_program(py::module_& module) {
  module.def(
      "transform_counts",
      [](const py::object& terms, size_t inputs, size_t outputs, i64 giant_step) {
        return counts(transform_shape(terms, inputs, outputs, giant_step));
      },
      "terms"_a, "inputs"_a, "outputs"_a, "giant_step"_a);
  module.def(
      "dense_counts",
      [](size_t outputs, size_t inputs, size_t columns, bool cyclic, bool folded, i64 giant_step,
         size_t copies) {
        if (outputs == 0 || inputs == 0 || columns == 0 || columns > kMaxOffset)
          throw std::invalid_argument("a matrix or a row is empty, or the row is too long");
        return counts(
            DenseLayer{{}, outputs, inputs, columns, cyclic, folded, giant_step, copies}.shape());
      },
      "outputs"_a, "inputs"_a, "columns"_a, "cyclic"_a, "folded"_a, "giant_step"_a, "copies"_a);
  module.def(
      "bootstrap_counts",
      [](const Parameters& parameters, size_t period) {
        const BootstrapPlan plan(parameters, period);
        return std::tuple(counts(plan.lowering), counts(plan.head), plan.trace.size(),
                          counts(std::span(plan.raising).subspan(plan.head_stages)),
                          plan.spare_primes);
      },
      "parameters"_a, "period"_a);

  py::class_<OwnedProgram>(module, "Program")
      .def(py::init(&make_program), "parameters"_a, "input_levels"_a, "instructions"_a, "outputs"_a)
      .def_property_readonly(
          "selector_bytes", [](const OwnedProgram& owned) { return owned.program.selector_size(); })
      .def("key_specs", [](const OwnedProgram& owned) {
        std::vector<KeySpec> specs;
        for (const auto& [id, basis] : owned.program.key_plan())
          specs.push_back(to_spec(id, basis));
        return specs;
      });
}

}  // namespace fheformer::bindings
