#include "bindings/bindings.hpp"

namespace fheformer::bindings {

ConstBytes view(const py::bytes& bytes) {
  const auto text = static_cast<std::string_view>(bytes);
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

std::function<void(size_t)> reporter(const py::object& callback) {
  if (callback.is_none()) return {};
  return [handle = py::handle(callback)](size_t done) {
    const py::gil_scoped_acquire held;
    handle(done);
  };
}

}  // namespace fheformer::bindings

PYBIND11_MODULE(_native, module) {
  module.doc() = "The runtime: RNS-CKKS, BFV for look-up tables, and TFHE.";
  // A fork while another thread initialised its static would leave the child waiting.
  fheformer::fork_depth();
  fheformer::bindings::bind_gpu(module);
  fheformer::bindings::bind_parameters(module);
  fheformer::bindings::bind_keys(module);
  fheformer::bindings::bind_program(module);
  fheformer::bindings::bind_evaluation(module);
  fheformer::bindings::bind_offline_product(module);
  fheformer::bindings::bind_tables(module);
  fheformer::bindings::bind_integers(module);
  fheformer::bindings::bind_series(module);
  fheformer::bindings::bind_search(module);
}
