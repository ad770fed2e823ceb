// Parameters, contexts and the sizes that follow from them.
#include <algorithm>
#include <cmath>

#include "bindings/bindings.hpp"
#include "ckks/bootstrap.hpp"
#include "ckks/compression.hpp"
#include "ckks/eval_mod.hpp"
#include "ckks/label.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

// (special primes, primes in each lift, digits of the key)
std::tuple<size_t, std::vector<size_t>, size_t> switch_shape(const Parameters& parameters,
                                                             size_t low, size_t high) {
  const Route route =
      key_route(parameters, relinearization_key(parameters, {low, high}), {low, high});
  std::vector<size_t> lifts(route.lifts.size());
  std::ranges::transform(route.lifts, lifts.begin(),
                         [](const Primes& lift) { return lift.size(); });
  return {route.specials.size(), lifts,
          route.lift_of.size() - std::ranges::count(route.lift_of, kNoLift)};
}

std::unique_ptr<Context> make_context(const Parameters& parameters, const std::string& kernel,
                                      size_t threads) {
  return std::make_unique<Context>(parameters, select_kernels(kernel), threads);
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
  module.attr("BASE_PRIMES") = kBasePrimes;
  module.attr("EVAL_MOD_PRIMES") = kEvalModPrimes;
  module.attr("EVAL_MOD_DEGREE") = kEvalModDegree;
  module.attr("MESSAGE_RATIO") = kMessageRatio;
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

  py::class_<Parameters>(module, "Parameters")
      .def(py::init<int, std::vector<u64>, std::vector<u64>, std::vector<u64>, bool>(),
           "log_degree"_a, "low"_a, "high"_a, "special"_a, "insecure"_a = false)
      .def_static("choose", &Parameters::choose, "log_degree"_a, "levels"_a, "scale_bits"_a,
                  "bootstraps"_a = true, "insecure"_a = false)
      .def_property_readonly("log_degree", &Parameters::log_degree)
      .def_property_readonly("degree", &Parameters::degree)
      .def_property_readonly("slots", &Parameters::slots)
      .def_property_readonly("levels", &Parameters::levels)
      .def_property_readonly("insecure", &Parameters::insecure)
      .def_property_readonly("low", &Parameters::low)
      .def_property_readonly("high", &Parameters::high)
      .def_property_readonly("special", &Parameters::special)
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
      .def("switch_shape", &switch_shape, "low"_a, "high"_a)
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
      .def(py::init(&make_context), "parameters"_a, "kernel"_a, "threads"_a)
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
