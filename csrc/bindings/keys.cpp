// Secret and evaluation keys. Ciphertexts cross to Python as bytes.
#include <algorithm>
#include <array>

#include "bindings/bindings.hpp"
#include "ckks/embedding.hpp"
#include "ckks/label.hpp"
#include "ckks/secret_key.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

// In the order of KeyKind.
constexpr std::array kKindNames{"relinearize", "automorphism", "to_sparse",    "from_sparse",
                                "to_response", "to_tables",    "from_tables",  "tables",
                                "from_tfhe",   "tfhe_trace",   "tfhe_decision"};

py::bytes seeded_bytes(const Context& context, const Ciphertext& ciphertext) {
  const size_t primes = ciphertext.basis.low;
  return make_bytes(ciphertext_size(context.parameters, primes, true),
                    [&](Bytes out) { write_ciphertext(context, ciphertext, primes, out); });
}

Array<double> real_parts(const Slots& slots) {
  Array<double> values(static_cast<py::ssize_t>(slots.size()));
  std::ranges::transform(slots, values.mutable_data(), [](Complex slot) { return slot.real(); });
  return values;
}

py::bytes encrypt(const SecretKey& key, const Array<double>& values, size_t level) {
  const Slots slots(values.data(), values.data() + values.size());
  return seeded_bytes(key.context(), interruptibly([&] { return key.encrypt(slots, level); }));
}

py::bytes encrypt_packet(const SecretKey& key, const Array<double>& values,
                         const std::vector<double>& bounds) {
  const std::span numbers(values.data(), static_cast<size_t>(values.size()));
  return seeded_bytes(key.context(),
                      interruptibly([&] { return key.encrypt_packet(numbers, bounds); }));
}

Array<double> decrypt(const SecretKey& key, const py::bytes& bytes, size_t level, size_t period) {
  const ConstBytes data = view(bytes);
  return real_parts(interruptibly([&] {
    Ciphertext ciphertext = read_ciphertext(key.context(), kResponsePrimes, false, data);
    ciphertext.scale = key.context().parameters.scale(level);
    return key.decrypt(ciphertext, period);
  }));
}

Array<double> decrypt_shrunk(const SecretKey& key, const py::bytes& bytes, size_t period,
                             double bound) {
  const ConstBytes data = view(bytes);
  return real_parts(interruptibly([&] {
    return key.decrypt_shrunk(read_shrunk(key.context(), {period, bound}, data), period);
  }));
}

py::bytes encrypt_entries(const SecretKey& key, const std::vector<u64>& entries, size_t count) {
  const size_t each = selector_size(key.context().parameters, count);
  return make_bytes(entries.size() * each, [&](Bytes out) {
    for (const u64 entry : entries)
      write_selectors(key.tfhe(), entry, count, tfhe::take(out, each));
  });
}

EvaluationKeys make_keys(const SecretKey& key, const std::vector<KeySpec>& specs,
                         const py::object& progress) {
  KeyPlan plan;
  for (const KeySpec& spec : specs) plan.insert(from_spec(spec));
  const auto report = reporter(progress);
  return interruptibly([&] { return key.make_keys(plan, report); });
}

py::bytes export_key(const EvaluationKeys& keys, const Context& context, const KeySpec& spec) {
  const std::pair<KeyId, Basis> wanted = from_spec(spec);
  const auto entry = keys.entries().find(wanted.first);
  if (keys.parameters() != context.parameters || entry == keys.entries().end() ||
      entry->second.basis != wanted.second) {
    throw std::invalid_argument("there is no such key");
  }
  return make_bytes(key_size(context.parameters, wanted.first, wanted.second),
                    [&](Bytes out) { write_key(context, keys, wanted.first, out); });
}

void import_key(EvaluationKeys& keys, const Context& context, const KeySpec& spec,
                const py::bytes& bytes) {
  const std::pair<KeyId, Basis> wanted = from_spec(spec);
  const ConstBytes data = view(bytes);
  interruptibly([&] { read_key(context, wanted.first, wanted.second, data, keys); });
}

SecretKey new_secret(const Context& context) {
  return interruptibly([&] { return SecretKey(context); });
}

SecretKey restore_secret(const Context& context, const Array<std::int8_t>& stored) {
  std::span rest(stored.data(), static_cast<size_t>(stored.size()));
  const auto next = [&](size_t most) {
    const auto part = tfhe::take(rest, std::min(most, rest.size()));
    return std::vector<i64>(part.begin(), part.end());
  };
  std::vector<i64> main = next(context.ring.degree()), response = next(context.ring.degree());
  return interruptibly(
      [&] { return SecretKey(context, std::move(main), std::move(response), next(SIZE_MAX)); });
}

Array<std::int8_t> store_secret(const SecretKey& key) {
  const size_t bits = key.has_tfhe() ? key.context().tfhe().degree() : 0;
  Array<std::int8_t> stored(static_cast<py::ssize_t>(2 * key.coefficients().size() + bits));
  const auto narrow = [](i64 c) { return static_cast<std::int8_t>(c); };
  std::int8_t* rest = std::ranges::transform(key.coefficients(), stored.mutable_data(), narrow).out;
  rest = std::ranges::transform(key.response_coefficients(), rest, narrow).out;
  if (key.has_tfhe()) std::ranges::transform(key.tfhe().bits().values(), rest, narrow);
  return stored;
}

}  // namespace

KeySpec to_spec(KeyId id, Basis basis) {
  return {kKindNames.at(static_cast<size_t>(id.kind)), id.galois, id.specials, basis.low,
          basis.high};
}

std::pair<KeyId, Basis> from_spec(const KeySpec& spec) {
  const auto& [name, galois, specials, low, high] = spec;
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) throw std::invalid_argument("unknown kind of key");
  return {{static_cast<KeyKind>(found - kKindNames.begin()), galois, specials}, {low, high}};
}

void bind_keys(py::module_& module) {
  py::class_<EvaluationKeys>(module, "EvaluationKeys")
      .def(py::init<Parameters>(), "parameters"_a)
      .def("specs",
           [](const EvaluationKeys& keys) {
             std::vector<KeySpec> specs;
             for (const auto& [id, entry] : keys.entries())
               specs.push_back(to_spec(id, entry.basis));
             return specs;
           })
      .def("export_key", &export_key, "context"_a, "spec"_a)
      .def("import_key", &import_key, "context"_a, "spec"_a, "data"_a);

  py::class_<SecretKey>(module, "SecretKey")
      .def(py::init(&new_secret), "context"_a, py::keep_alive<1, 2>())
      .def(py::init(&restore_secret), "context"_a, "coefficients"_a, py::keep_alive<1, 2>())
      .def("coefficients", &store_secret)
      .def("encrypt", &encrypt, "values"_a, "level"_a)
      .def("encrypt_packet", &encrypt_packet, "values"_a, "bounds"_a)
      .def_property_readonly("has_tfhe", &SecretKey::has_tfhe)
      .def("encrypt_entries", &encrypt_entries, "entries"_a, "count"_a)
      .def(
          "decrypt_label",
          [](const SecretKey& key, const py::bytes& bytes) {
            return decrypt_label(key.tfhe(), view(bytes));
          },
          "data"_a)
      .def("decrypt_shrunk", &decrypt_shrunk, "data"_a, "period"_a, "bound"_a)
      .def("decrypt", &decrypt, "data"_a, "level"_a, "period"_a)
      .def("make_keys", &make_keys, "specs"_a, "progress"_a = py::none());
}

}  // namespace fheformer::bindings
