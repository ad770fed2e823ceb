// Look-up tables on their own, outside any model. Ciphertexts cross to Python as arrays.
#include "bfv/look_up.hpp"
#include "bindings/bindings.hpp"
#include "ckks/table_bootstrap.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

std::vector<u64> to_vector(const Array<u64>& array) {
  return {array.data(), array.data() + array.size()};
}

Array<u64> to_array(const std::vector<u64>& values) {
  return Array<u64>(std::ssize(values), values.data());
}

py::tuple to_pair(const bfv::Coefficients& x) {
  return py::make_tuple(to_array(x.polys[0]), to_array(x.polys[1]));
}

std::unique_ptr<bfv::Context> make_table_context(const bfv::Parameters& parameters,
                                                 const std::string& kernel, size_t threads) {
  return std::make_unique<bfv::Context>(parameters, select_kernels(kernel),
                                        ThreadPool::make(threads));
}

py::tuple encrypt_samples(const bfv::SampleKey& key, const Array<u64>& phases) {
  const std::vector<u64> values = to_vector(phases);
  return to_pair(interruptibly([&] { return key.encrypt(values); }));
}

Array<u64> decrypt_samples(const bfv::SampleKey& key, const Array<u64>& body,
                           const Array<u64>& mask) {
  bfv::Coefficients x;
  x.polys = {to_vector(body), to_vector(mask)};
  x.modulus = bfv::all_primes()[bfv::kSamplePrime];
  return to_array(interruptibly([&] { return key.decrypt(x); }));
}

py::bytes make_table_keys(const bfv::SampleKey& key) {
  const bfv::Context& context = key.context();
  return make_bytes(context.parameters.key_bytes(), [&](Bytes out) {
    bfv::Keys(key, bfv::make_ring_secret(context)).write(context, out);
  });
}

struct OwnedLookUp {
  OwnedLookUp(const bfv::Context& context, ConstBytes bytes)
      : keys(context, bytes), tables(context, keys) {}

  bfv::Keys keys;
  bfv::LookUp tables;
};

py::list apply_tables(const OwnedLookUp& owned, const Array<u64>& masks, const Array<u64>& bodies,
                      const Array<u64>& places, const std::vector<Array<u64>>& arrays) {
  const bfv::Samples samples{to_vector(masks), to_vector(bodies), to_vector(places)};
  std::vector<std::vector<u64>> tables(arrays.size());
  std::ranges::transform(arrays, tables.begin(), to_vector);
  const std::vector<bfv::Coefficients> results = interruptibly([&] {
    std::vector<bfv::Coefficients> found = owned.tables.apply(samples, tables);
    for (bfv::Coefficients& x : found) x = owned.tables.evaluator().to_samples(x);
    return found;
  });
  py::list pairs;
  for (const bfv::Coefficients& x : results) pairs.append(to_pair(x));
  return pairs;
}

}  // namespace

void bind_tables(py::module_& module) {
  module.attr("TABLE_SIZE") = bfv::kPlainModulus;
  module.attr("TABLE_AMPLITUDE") = kTableAmplitude;
  module.attr("TABLE_LOG_DEGREE") = bfv::kLogDegree;
  module.attr("TABLE_LIMBS") = bfv::kWorkingLimbs;
  module.attr("SAMPLE_MODULUS") = bfv::all_primes()[bfv::kSamplePrime];

  py::class_<bfv::Parameters>(module, "TableParameters")
      .def(py::init<int, bool>(), "log_degree"_a, "insecure"_a)
      .def(py::init(&table_parameters), "parameters"_a)
      .def_property_readonly("degree", &bfv::Parameters::degree)
      .def_property_readonly("sample_degree", &bfv::Parameters::sample_degree)
      .def_property_readonly("switch_noise", &bfv::Parameters::switch_noise)
      .def_property_readonly("input_noise", &bfv::Parameters::input_noise)
      .def_property_readonly("key_bytes", &bfv::Parameters::key_bytes)
      .def_property_readonly("primes", [](const bfv::Parameters&) { return bfv::all_primes(); });

  py::class_<bfv::Context>(module, "TableContext")
      .def(py::init(&make_table_context), "parameters"_a, "kernel"_a, "threads"_a);

  py::class_<bfv::SampleKey>(module, "SampleKey")
      .def(py::init([](const bfv::Context& context) {
             return interruptibly([&] { return bfv::SampleKey(context); });
           }),
           "context"_a, py::keep_alive<1, 2>())
      .def(py::init([](const bfv::Context& context, const Array<i64>& stored) {
             std::vector<i64> values(stored.data(), stored.data() + stored.size());
             return interruptibly([&] { return bfv::SampleKey(context, std::move(values)); });
           }),
           "context"_a, "coefficients"_a, py::keep_alive<1, 2>())
      .def("coefficients",
           [](const bfv::SampleKey& key) {
             const std::vector<i64>& values = key.secret().coefficients();
             return Array<i64>(std::ssize(values), values.data());
           })
      .def("encrypt", &encrypt_samples, "phases"_a)
      .def("decrypt", &decrypt_samples, "body"_a, "mask"_a)
      .def("make_keys", &make_table_keys);

  py::class_<OwnedLookUp>(module, "LookUp")
      .def(py::init([](const bfv::Context& context, const py::bytes& keys) {
             const ConstBytes data = view(keys);
             return interruptibly([&] { return std::make_unique<OwnedLookUp>(context, data); });
           }),
           "context"_a, "keys"_a, py::keep_alive<1, 2>())
      .def("apply", &apply_tables, "masks"_a, "bodies"_a, "places"_a, "tables"_a);
}

}  // namespace fheformer::bindings
