// Executors, and evaluations that Python steps through.
#include "executor/evaluation.hpp"

#include "bindings/bindings.hpp"
#include "bindings/owned_program.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

std::vector<ConstBytes> views(const std::vector<py::bytes>& blobs) {
  std::vector<ConstBytes> all(blobs.size());
  std::ranges::transform(blobs, all.begin(), view);
  return all;
}

// The evaluation reads its request in place, so that is held with it.
struct OwnedEvaluation {
  OwnedEvaluation(Executor& executor, std::vector<py::bytes> blobs, size_t start,
                  std::vector<py::bytes> kept = {})
      : request(std::move(blobs)),
        carried(std::move(kept)),
        evaluation(interruptibly([&, sent = views(request), held = views(carried)] {
          return Evaluation(executor, sent, start, held);
        })) {}

  std::vector<py::bytes> request, carried;
  Evaluation evaluation;
};

void run(OwnedEvaluation& owned, size_t end, const py::object& progress, size_t spare_limbs) {
  const auto report = reporter(progress);
  interruptibly([&] { owned.evaluation.run(end, report, spare_limbs); });
}

py::bytes save(const OwnedEvaluation& owned, size_t id) {
  return make_bytes(owned.evaluation.saved_size(id),
                    [&](Bytes out) { owned.evaluation.save(id, out); });
}

void restore(OwnedEvaluation& owned, size_t id, const py::bytes& bytes) {
  const ConstBytes data = view(bytes);
  interruptibly([&] { owned.evaluation.restore(id, data); });
}

py::bytes output(const OwnedEvaluation& owned, size_t index) {
  return make_bytes(owned.evaluation.output_size(index),
                    [&](Bytes out) { owned.evaluation.write_output(index, out); });
}

py::tuple measurement(const OwnedEvaluation& owned) {
  const auto measured = interruptibly([&] { return owned.evaluation.measurement(); });
  double work = 0;
  std::vector<double> spans;
  for (const Effort& effort : measured.efforts) {
    work += effort.work;
    spans.push_back(effort.span);
  }
  return py::make_tuple(measured.seconds, measured.key_switches, work, spans);
}

py::object run_whole(Executor& executor, std::vector<py::bytes> request,
                     const py::object& progress) {
  OwnedEvaluation owned(executor, std::move(request), 0);
  run(owned, executor.program().instructions().size(), progress, 0);
  py::list response;
  for (size_t i = 0; i < executor.program().outputs().size(); ++i)
    response.append(output(owned, i));
  return py::make_tuple(response) + measurement(owned);
}

}  // namespace

void bind_evaluation(py::module_& module) {
  py::class_<Executor>(module, "Executor")
      .def(py::init([](const Context& context, const OwnedProgram& owned,
                       const EvaluationKeys& keys, const Executor* sibling) {
             return interruptibly(
                 [&] { return std::make_unique<Executor>(context, owned.program, keys, sibling); });
           }),
           "context"_a, "program"_a, "keys"_a, "sibling"_a = nullptr, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("run", &run_whole, "request"_a, "progress"_a = py::none());

  // Whatever waits for the executor gives up the GIL, which a running evaluation needs to poll.
  using Released = py::call_guard<py::gil_scoped_release>;
  py::class_<OwnedEvaluation>(module, "Evaluation")
      .def(py::init<Executor&, std::vector<py::bytes>, size_t, std::vector<py::bytes>>(),
           "executor"_a, "request"_a, "start"_a = 0, "carried"_a = std::vector<py::bytes>(),
           py::keep_alive<1, 2>())
      .def("run", &run, "end"_a, "progress"_a = py::none(), "spare_limbs"_a = 0)
      .def(
          "live", [](const OwnedEvaluation& owned) { return owned.evaluation.live(); }, Released())
      .def(
          "saved_size",
          [](const OwnedEvaluation& owned, size_t id) { return owned.evaluation.saved_size(id); },
          "register"_a)
      .def("save", &save, "register"_a)
      .def(
          "drop", [](OwnedEvaluation& owned, size_t id) { owned.evaluation.drop(id); },
          "register"_a, Released())
      .def("restore", &restore, "register"_a, "data"_a)
      .def("output", &output, "index"_a)
      .def("measurement", &measurement);
}

}  // namespace fheformer::bindings
