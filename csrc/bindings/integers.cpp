// TFHE on its own, outside any model. An integer crosses to Python as an array with a row for each
// digit: its mask, and then its body.
#include "tfhe/integers.hpp"

#include <bit>

#include "bindings/bindings.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;
using tfhe::Integer;
using tfhe::Integers;
using u32 = std::uint32_t;

constexpr size_t kMostBits = 64;
constexpr size_t kSelectorRows = 2 * tfhe::kFine.levels;

void require(bool condition) {
  if (!condition) throw std::invalid_argument("an operand has the wrong shape");
}

size_t extent(const py::array& array, py::ssize_t axis) {
  return static_cast<size_t>(array.shape(axis));
}

Integer to_integer(const tfhe::Context& context, const Array<u64>& array, size_t bits) {
  const size_t n = context.degree();
  require(bits >= 1 && bits <= kMostBits && array.ndim() == 2 &&
          extent(array, 0) == tfhe::digit_count(bits) && extent(array, 1) == n + 1);
  Integer x(tfhe::digit_count(bits));
  for (size_t place = 0; place < x.size(); ++place) {
    const u64* row = array.data() + place * (n + 1);
    x[place] = {{row, row + n}, row[n]};
  }
  return x;
}

template <class Work>
Array<u64> computed(const Work& work) {
  const Integer x = interruptibly([&] { return Integer{work()}; });
  Array<u64> array({x.size(), x[0].mask.size() + 1});
  u64* next = array.mutable_data();
  for (const tfhe::Lwe& digit : x) {
    next = std::ranges::copy(digit.mask, next).out;
    *next++ = digit.body;
  }
  return array;
}

template <auto kOperation>
Array<u64> binary(const Integers& integers, const Array<u64>& left, const Array<u64>& right,
                  size_t bits) {
  const Integer a = to_integer(integers.context(), left, bits);
  const Integer b = to_integer(integers.context(), right, bits);
  return computed([&] { return (integers.*kOperation)(a, b); });
}

Array<u64> add(const Integers& integers, const Array<u64>& left, const Array<u64>& right,
               size_t bits, bool is_signed) {
  const Integer a = to_integer(integers.context(), left, bits);
  const Integer b = to_integer(integers.context(), right, bits);
  return computed([&] { return integers.add(a, b, bits, is_signed); });
}

Array<u64> relu(const Integers& integers, const Array<u64>& array, size_t bits) {
  const Integer x = to_integer(integers.context(), array, bits);
  return computed([&] { return integers.relu(x, bits); });
}

Array<u64> apply(const Integers& integers, const Array<u64>& array, const Array<u64>& table,
                 size_t result_bits) {
  const std::span entries(table.data(), static_cast<size_t>(table.size()));
  const size_t bits = std::countr_zero(entries.size());
  require(std::has_single_bit(entries.size()) && bits <= tfhe::kMostTableBits && result_bits >= 1 &&
          result_bits <= kMostBits);
  const Integer x = to_integer(integers.context(), array, bits);
  return computed([&] { return integers.apply(x, entries, tfhe::digit_count(result_bits)); });
}

Array<u64> bootstrap(const Integers& integers, const Array<u64>& array, tfhe::Table table) {
  require(table.size() == tfhe::kRadix * tfhe::kRadix);
  for (u64& entry : table) entry *= tfhe::kUnit;
  const Integer x = to_integer(integers.context(), array, 1);
  return computed([&] { return integers.fast().apply(x[0], table); });
}

Array<u64> encrypt_integer(const tfhe::Secret& secret, u64 value, size_t bits) {
  require(bits >= 1 && bits <= kMostBits);
  return computed([&] {
    Integer x(tfhe::digit_count(bits));
    for (size_t place = 0; place < x.size(); ++place)
      x[place] = secret.encrypt(tfhe::kUnit * tfhe::digit_of(value, place));
    return x;
  });
}

std::vector<u64> phases(const tfhe::Secret& secret, const Array<u64>& array, size_t bits) {
  std::vector<u64> found;
  for (const tfhe::Lwe& digit : to_integer(secret.context(), array, bits))
    found.push_back(secret.phase(digit));
  return found;
}

size_t index_size(const tfhe::Context& context, size_t bits) {
  require(bits >= 1 && bits <= tfhe::kMostTableBits);
  return tfhe::rows_size(context.parameters, bits * kSelectorRows);
}

// [digits, polynomials, body and mask, degree], with the top half of each word.
Array<u32> encrypt_table(const tfhe::Context& context, const py::bytes& public_key,
                         const Array<u64>& table, size_t bits) {
  require_size(view(public_key), tfhe::rows_size(context.parameters, 1));
  require(bits >= 1 && bits <= kMostBits);
  const tfhe::Rlwe zero = tfhe::read_row(context, view(public_key), 0);
  const std::span entries(table.data(), static_cast<size_t>(table.size()));
  const size_t n = context.degree(), polys = (entries.size() + n - 1) / n;
  Array<u32> result({tfhe::digit_count(bits), polys, size_t{2}, n});
  const auto encrypt_one = [&, out = result.mutable_data()](size_t task) {
    const auto rest = entries.subspan(task % polys * n);
    tfhe::Words message(n);
    for (size_t i = 0; i < std::min(n, rest.size()); ++i)
      message[i] = tfhe::kUnit * tfhe::digit_of(rest[i], task / polys);
    const tfhe::Rlwe x = tfhe::encrypt_publicly(context, zero, message);
    const auto top = [](u64 word) { return static_cast<u32>((word + tfhe::turn(33)) >> 32); };
    std::ranges::transform(x.mask, std::ranges::transform(x.body, out + task * 2 * n, top).out,
                           top);
  };
  interruptibly([&] { context.threads().for_each(tfhe::digit_count(bits) * polys, encrypt_one); });
  return result;
}

Array<u64> look_up(const tfhe::Context& context, const Array<u32>& table,
                   const std::vector<py::bytes>& indices, size_t bits) {
  const size_t n = context.degree();
  require(table.ndim() == 4 && table.size() > 0 && extent(table, 2) == 2 && extent(table, 3) == n &&
          indices.size() * bits <= tfhe::kMostTableBits);
  const size_t digits = extent(table, 0), polys = extent(table, 1);
  std::vector<ConstBytes> parts(indices.size());
  std::ranges::transform(indices, parts.begin(), view);
  return computed([&, words = table.data()] {
    std::vector<tfhe::Rows> rows;
    tfhe::Index index{tfhe::kFine, {}};
    for (ConstBytes part : parts) {
      require_size(part, index_size(context, bits));
      index.append(rows.emplace_back(context, bits * kSelectorRows, part), bits);
    }
    return context.map(digits, [&](size_t place) {
      const auto load = [&](size_t poly, tfhe::Rlwe& out) {
        const u32* first = words + (place * polys + poly) * 2 * n;
        for (size_t i = 0; i < n; ++i) {
          out.body[i] = first[i] * tfhe::turn(32);
          out.mask[i] = first[n + i] * tfhe::turn(32);
        }
      };
      return tfhe::extract(tfhe::look_up(context, {polys * n, n, true, load}, index));
    });
  });
}

void bind_secret(py::module_& module) {
  py::class_<tfhe::Secret>(module, "TfheSecret")
      .def(py::init<const tfhe::Context&>(), "context"_a, py::keep_alive<1, 2>())
      .def(py::init([](const tfhe::Context& context, const Array<i64>& bits) {
             return tfhe::Secret(context, tfhe::Bits({bits.data(), bits.data() + bits.size()}));
           }),
           "context"_a, "bits"_a, py::keep_alive<1, 2>())
      .def("bits",
           [](const tfhe::Secret& secret) {
             return Array<i64>(std::ssize(secret.bits().values()), secret.bits().values().data());
           })
      .def("encrypt", &encrypt_integer, "value"_a, "bits"_a)
      .def("phases", &phases, "x"_a, "bits"_a)
      .def(
          "encrypt_index",
          [](const tfhe::Secret& secret, u64 value, size_t bits) {
            return make_bytes(index_size(secret.context(), bits), [&](Bytes out) {
              secret.write_selectors(out, tfhe::Bits::of(value, bits), tfhe::kFine);
            });
          },
          "value"_a, "bits"_a)
      .def("public_key",
           [](const tfhe::Secret& secret) {
             return make_bytes(tfhe::rows_size(secret.context().parameters, 1), [&](Bytes out) {
               secret.write_rows(out, 1, [](size_t, std::span<u64>) {});
             });
           })
      .def("make_keys", [](const tfhe::Secret& secret) {
        return make_bytes(Integers::key_size(secret.context().parameters),
                          [&](Bytes out) { Integers::write_keys(out, secret); });
      });
}

}  // namespace

void bind_integers(py::module_& module) {
  module.attr("TFHE_UNIT") = tfhe::kUnit;
  module.attr("TFHE_TABLE_BITS") = tfhe::kMostTableBits;

  py::class_<tfhe::Context>(module, "TfheContext")
      .def(py::init([](bool insecure, const std::string& kernel, size_t threads) {
             return tfhe::Context(tfhe::Parameters(insecure), select_kernels(kernel),
                                  ThreadPool::make(threads));
           }),
           "insecure"_a, "kernel"_a, "threads"_a)
      .def_property_readonly("degree", &tfhe::Context::degree)
      .def_property_readonly(
          "key_bytes",
          [](const tfhe::Context& context) { return Integers::key_size(context.parameters); })
      .def_property_readonly(
          "public_key_bytes",
          [](const tfhe::Context& context) { return tfhe::rows_size(context.parameters, 1); })
      .def_property_readonly("bootstrap_variance",
                             [](const tfhe::Context& context) {
                               return context.parameters.bootstrap_variance(tfhe::kFast);
                             })
      .def("index_bytes", &index_size, "bits"_a)
      .def("encrypt_table", &encrypt_table, "public_key"_a, "table"_a, "bits"_a)
      .def("look_up", &look_up, "table"_a, "indices"_a, "bits"_a);
  bind_secret(module);

  py::class_<Integers>(module, "Integers")
      .def(py::init([](const tfhe::Context& context, const py::bytes& keys) {
             const ConstBytes data = view(keys);
             return interruptibly([&] { return std::make_unique<Integers>(context, data); });
           }),
           "context"_a, "keys"_a, py::keep_alive<1, 2>())
      .def("add", &add, "a"_a, "b"_a, "bits"_a, "signed"_a)
      .def("less", &binary<&Integers::less>, "a"_a, "b"_a, "bits"_a)
      .def("equal", &binary<&Integers::equal>, "a"_a, "b"_a, "bits"_a)
      .def("maximum", &binary<&Integers::maximum>, "a"_a, "b"_a, "bits"_a)
      .def("relu", &relu, "x"_a, "bits"_a)
      .def("apply", &apply, "x"_a, "table"_a, "bits"_a)
      .def("bootstrap", &bootstrap, "x"_a, "table"_a);
}

}  // namespace fheformer::bindings
