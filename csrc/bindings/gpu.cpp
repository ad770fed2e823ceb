// GPUs: opening one, testing it, and counting or timing its work.
#include "bindings/bindings.hpp"
#include "bindings/owned_program.hpp"
#include "executor/rehearsal.hpp"
#include "gpu/device.hpp"
#include "gpu/nvrtc.hpp"
#include "gpu/self_test.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;
using Gpu = std::shared_ptr<gpu::Queue>;

py::dict to_dict(const gpu::Counts& counts) {
  py::dict kernels;
  for (size_t k = 0; k < gpu::kKernelNames.size(); ++k) {
    const gpu::Counts::Row& row = counts.kernels[k];
    kernels[gpu::kKernelNames[k]] =
        py::dict("launches"_a = row.launches, "bytes"_a = row.bytes, "seconds"_a = row.seconds);
  }
  return py::dict("kernels"_a = kernels, "copies"_a = counts.copies,
                  "crossed_bytes"_a = counts.crossed_bytes);
}

py::tuple rehearse_on_gpu(const std::vector<const OwnedProgram*>& owned, size_t threads,
                          const Gpu& real) {
  using Clock = std::chrono::steady_clock;
  std::vector<const Program*> programs(owned.size());
  std::ranges::transform(owned, programs.begin(), [](auto* each) { return &each->program; });
  const Gpu queue = real ? real : std::make_shared<gpu::Queue>(gpu::open_idle());
  std::vector<gpu::Counts> counts;
  std::vector<Clock::time_point> times;
  size_t key_bytes = 0, all_bytes = 0;
  const auto take_stock = [&] {
    queue->finish();
    all_bytes = queue->reserved_bytes();
    if (counts.empty()) key_bytes = all_bytes;
    counts.push_back(queue->take_counts());
    times.push_back(Clock::now());
  };
  interruptibly([&] {
    const Context context(programs.at(0)->parameters(), select_kernels(""), threads,
                          gpu::device_on(queue));
    rehearse(context, programs, take_stock);
  });
  py::list each;
  for (size_t i = 1; i < counts.size(); ++i) {
    const py::dict one = to_dict(counts[i]);
    one["host_seconds"] = std::chrono::duration<double>(times[i] - times[i - 1]).count();
    each.append(one);
  }
  return py::make_tuple(each, key_bytes, all_bytes);
}

}  // namespace

void bind_gpu(py::module_& module) {
  const auto& fault = py::register_exception<gpu::DeviceFault>(module, "DeviceFault");
  py::register_exception<gpu::DeviceMissing>(module, "DeviceMissing", fault);
  module.def(
      "compile_for_cuda",
      [](const std::string& library, int architecture) {
        const std::string ptx = gpu::compile_for_cuda(library, architecture, gpu::CudaCode::kPtx);
        return ptx.substr(0, ptx.find('\0'));
      },
      "library"_a, "architecture"_a);

  // Whatever waits for the queue gives up the GIL, as a thread that holds it may need that.
  using Released = py::call_guard<py::gil_scoped_release>;
  py::class_<gpu::Queue, Gpu>(module, "Gpu")
      .def_static(
          "cuda",
          [](const std::vector<std::string>& compilers, size_t most_bytes) {
            return std::make_shared<gpu::Queue>(gpu::open_cuda(compilers), most_bytes / 8);
          },
          "compilers"_a, "most_bytes"_a, Released())
      .def_static(
          "opencl",
          [](bool only_gpus, size_t most_bytes) {
            return std::make_shared<gpu::Queue>(gpu::open_opencl(only_gpus, most_bytes / 8));
          },
          "only_gpus"_a, "most_bytes"_a, Released())
      .def_property_readonly("name", &gpu::Queue::name)
      .def("capacity_bytes", &gpu::Queue::capacity_bytes, Released())
      .def("reserved_bytes", &gpu::Queue::reserved_bytes, Released())
      .def("set_timed", &gpu::Queue::set_timed, "timed"_a, Released())
      .def("take_counts",
           [](gpu::Queue& queue) {
             return to_dict(interruptibly([&] { return queue.take_counts(); }));
           })
      .def(
          "self_test",
          [](const Gpu& queue, const std::string& kernel, size_t threads, size_t log_degree,
             const std::string& only) {
            interruptibly(
                [&] { gpu::self_test(queue, select_kernels(kernel), threads, log_degree, only); });
          },
          "kernel"_a, "threads"_a, "log_degree"_a, "only"_a = "")
      .def(
          "time_key_switch",
          [](const Gpu& queue, const std::string& kernel, size_t threads) {
            return interruptibly(
                [&] { return gpu::time_key_switch(queue, select_kernels(kernel), threads); });
          },
          "kernel"_a, "threads"_a);
  module.def("rehearse_on_gpu", &rehearse_on_gpu, "programs"_a, "threads"_a, "gpu"_a);
}

}  // namespace fheformer::bindings
