// The offline/online matrix product, whose messages cross to Python as bytes.
#include "ckks/offline_product.hpp"

#include "bindings/bindings.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

ConstBytes view_of(const py::bytes& bytes) { return view(bytes); }
std::span<const i64> view_of(const Array<i64>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

// Holds the GIL, which keeps two threads from sharing one pad. No step takes long.
template <auto kStep, class... Inputs>
py::bytes step(OfflineProduct& party, const Inputs&... inputs) {
  const OfflineProduct::Blob blob = (party.*kStep)(view_of(inputs)...);
  return {reinterpret_cast<const char*>(blob.data()), blob.size()};
}

std::unique_ptr<OfflineProduct> make(size_t rows, size_t inputs, size_t outputs,
                                     const std::string& kernel, size_t threads) {
  return std::make_unique<OfflineProduct>(OfflineProduct::Shape{rows, inputs, outputs},
                                          select_kernels(kernel), threads);
}

Array<i64> decrypt_product(const OfflineProduct& party, const py::bytes& product) {
  const OfflineProduct::Matrix values = party.decrypt(view(product));
  return Array<i64>(static_cast<py::ssize_t>(values.size()), values.data());
}

}  // namespace

void bind_offline_product(py::module_& module) {
  module.attr("PRODUCT_BITS") = OfflineProduct::kProductBits;
  py::class_<OfflineProduct>(module, "OfflineProduct")
      .def(py::init(&make), "rows"_a, "inputs"_a, "outputs"_a, "kernel"_a, "threads"_a)
      .def("encrypt_weights", &step<&OfflineProduct::encrypt_weights, Array<i64>>, "weights"_a)
      .def("prepare", &step<&OfflineProduct::prepare, py::bytes>, "encrypted_weights"_a)
      .def("strip", &step<&OfflineProduct::strip, py::bytes>, "prepared"_a)
      .def("mask", &step<&OfflineProduct::mask, Array<i64>>, "inputs"_a)
      .def("multiply", &step<&OfflineProduct::multiply, py::bytes, py::bytes>, "stripped"_a,
           "masked"_a)
      .def("decrypt", &decrypt_product, "product"_a);
}

}  // namespace fheformer::bindings
