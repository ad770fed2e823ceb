// Recipes, contexts and the sizes that follow from them.
#include <algorithm>
#include <cmath>

#include "bindings/bindings.hpp"
#include "ckks/bootstrap.hpp"
#include "ckks/compression.hpp"
#include "ckks/label.hpp"
#include "gpu/device.hpp"
#include "ring/primes.hpp"
#include "rlwe/cost.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

std::vector<StageRecipe> read_stages(const py::handle& source) {
  std::vector<StageRecipe> stages;
  for (const py::handle stage : source) {
    stages.push_back({stage.attr("butterflies").cast<size_t>(),
                      stage.attr("baby_steps").cast<size_t>(),
                      stage.attr("last_baby_steps").cast<std::vector<size_t>>()});
  }
  return stages;
}

Parameters read_recipe(const py::object& source) {
  const auto count = [&](const char* name) { return source.attr(name).cast<size_t>(); };
  const auto primes = [&](const char* name) { return source.attr(name).cast<std::vector<u64>>(); };
  return Parameters({.log_degree = count("log_degree"),
                     .low = primes("low"),
                     .high = primes("high"),
                     .special = primes("special"),
                     .insecure = source.attr("insecure").cast<bool>(),
                     .base_primes = count("base_primes"),
                     .base_specials = count("base_specials"),
                     .digits = source.attr("digits").cast<std::vector<size_t>>(),
                     .response_degree = count("response_degree"),
                     .sparse_weight = count("sparse_weight"),
                     .message_ratio = source.attr("message_ratio").cast<double>(),
                     .eval_mod_range = source.attr("eval_mod_range").cast<double>(),
                     .eval_mod_degree = count("eval_mod_degree"),
                     .doublings = count("doublings"),
                     .lowering = read_stages(source.attr("lowering")),
                     .raising = read_stages(source.attr("raising")),
                     .trims_keys = source.attr("trims_keys").cast<bool>()});
}

std::tuple<size_t, double, double> switch_cost(const Parameters& parameters, size_t low,
                                               size_t high) {
  const Route route =
      key_route(parameters, relinearization_key(parameters, {low, high}), {low, high});
  const SwitchCost cost(route);
  return {route.specials.size(), cost.decomposition, cost.product};
}

u64 ntt_prime(int bits, int log_degree, const std::vector<u64>& taken) {
  if (bits > kMaxPrimeBits || log_degree < 1 || log_degree >= bits)
    throw std::invalid_argument("there is no such prime for this ring");
  return next_ntt_prime(bits, size_t{1} << log_degree, taken);
}

std::unique_ptr<Context> make_context(const Parameters& parameters, const std::string& kernel,
                                      size_t threads, const std::shared_ptr<gpu::Queue>& gpu) {
  return std::make_unique<Context>(parameters, select_kernels(kernel), threads,
                                   gpu ? gpu::device_on(gpu) : make_cpu_device);
}

// Of a pair on the low primes, by all special ones. Its mix of work is much like a whole program's.
double division_seconds(const Context& context) {
  const Ring& ring = context.ring;
  const Primes kept = context.parameters.primes({context.parameters.low().size(), 0});
  const Primes dropped = context.parameters.specials(context.parameters.special().size());
  Pair pair{ring.allocate(kept + dropped), ring.allocate(kept + dropped)};
  ring.for_each_prime(kept + dropped, [&](size_t prime) {
    for (Poly& poly : pair) std::fill_n(poly[prime], ring.degree(), 1);
  });
  const auto start = std::chrono::steady_clock::now();
  divide_and_round(ring, pair, kept, dropped);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

void bind_parameters(py::module_& module) {
  py::register_exception<InvalidRecipe>(module, "InvalidRecipe", PyExc_ValueError);
  module.attr("PASS_COST") = kPassCost;
  module.attr("BOOTSTRAP_BOUNDS") = std::pair(kMinBound, kMaxBound);
  module.attr("MOST_LABELS") = tfhe::kMostLabels;
  module.def("available_kernels", [] {
    std::vector<std::string> names;
    for (const KernelSet* set : available_kernels()) names.emplace_back(set->name);
    return names;
  });

  module.def(
      "modulus_limit", [](size_t degree) { return modulus_limit(SecretKind::kDense, degree); },
      "degree"_a);
  module.def("ntt_prime", &ntt_prime, "bits"_a, "log_degree"_a, "taken"_a);
  module.def("conversion_cost", &conversion_cost, "sources"_a, "targets"_a);
  module.def("division_cost", &division_cost, "dropped"_a, "kept"_a);
  module.def("key_product_cost", &key_product_cost, "limbs"_a, "digits"_a);

  py::class_<Parameters>(module, "Parameters")
      .def(py::init(&read_recipe), "recipe"_a)
      .def_property_readonly("degree", &Parameters::degree)
      .def_property_readonly(
          "log_failure",
          [](const Parameters& parameters) { return parameters.recipe().log_failure(); })
      .def("scale", &Parameters::scale, "level"_a)
      .def_property_readonly("label_bytes", &label_size)
      .def_property_readonly(
          "tfhe_degree",
          [](const Parameters& parameters) { return tfhe_parameters(parameters).degree(); })
      .def_property_readonly(
          "selection_noise",
          [](const Parameters& parameters) {
            return std::sqrt(tfhe_parameters(parameters).product_variance(tfhe::kFine));
          })
      .def(
          "decision_noise",
          [](const Parameters& parameters, size_t labels) {
            return tfhe::decision_noise(tfhe_parameters(parameters), labels);
          },
          "labels"_a)
      .def(
          "bootstrap_rounding",
          [](const Parameters& parameters, size_t period, double bound) {
            const RoundingNoise noise = BootstrapPlan(parameters, period).noise(parameters, bound);
            return std::tuple(noise.raising, noise.lowering);
          },
          "period"_a, "bound"_a)
      .def("switch_cost", &switch_cost, "low"_a, "high"_a)
      .def("ciphertext_bytes", &ciphertext_size, "primes"_a, "seeded"_a)
      .def(
          "shrunk_bytes",
          [](const Parameters& parameters, size_t period, double bound) {
            return OutputShape{period, bound}.bytes(parameters);
          },
          "period"_a, "bound"_a)
      .def(
          "key_bytes",
          [](const Parameters& parameters, const KeySpec& spec) {
            const auto [id, basis] = from_spec(spec);
            return key_size(parameters, id, basis);
          },
          "spec"_a)
      .def(
          "key_limbs",
          [](const Parameters& parameters, const KeySpec& spec) {
            const auto [id, basis] = from_spec(spec);
            if (is_tables_key(id, basis)) return (bfv::Parameters::key_limbs() + 1) / 2;
            // Stored words are kept beside the spectra of their bodies and masks.
            if (is_tfhe_key(id, basis))
              return key_size(parameters, id, basis) / tfhe::kStoredBytes *
                         (tfhe::kStoredBytes + 16) / (8 * parameters.degree()) +
                     1;
            const Gadget gadget = key_gadget(parameters, id, basis);
            return gadget.digits.size() * gadget.primes().size();
          },
          "spec"_a)
      .def(
          "key_modulus_bits",
          [](const Parameters& parameters, const KeySpec& spec) {
            const auto [id, basis] = from_spec(spec);
            return parameters.bits(key_gadget(parameters, id, basis).primes());
          },
          "spec"_a);

  py::class_<Context>(module, "Context")
      .def(py::init(&make_context), "parameters"_a, "kernel"_a, "threads"_a, "gpu"_a = py::none())
      .def("division_seconds",
           [](const Context& context) {
             return interruptibly([&] { return division_seconds(context); });
           })
      .def_property_readonly("kernel",
                             [](const Context& context) { return context.ring.kernels().name; })
      .def_property_readonly("threads",
                             [](const Context& context) { return context.ring.threads().size(); });
}

}  // namespace fheformer::bindings
