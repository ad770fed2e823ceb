// Private search, whose messages cross to Python as bytes.
#include <algorithm>

#include "bindings/bindings.hpp"
#include "ckks/secret_key.hpp"
#include "search/fetch_table.hpp"
#include "search/score_table.hpp"
#include "search/search_secret.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;
using search::FetchTable;
using search::ScoreTable;
using search::SearchSecret;
using search::SmallRing;

std::unique_ptr<SmallRing> make_small_ring(size_t degree, u64 prime, bool insecure,
                                           const std::string& kernel, size_t threads) {
  return std::make_unique<SmallRing>(degree, prime, insecure, select_kernels(kernel), threads);
}

std::unique_ptr<SearchSecret> new_search_secret(const SmallRing& small) {
  return interruptibly([&] { return std::make_unique<SearchSecret>(small); });
}

// The secret of a model's responses, which lies in a subring of both rings.
std::unique_ptr<SearchSecret> response_secret(const SmallRing& small, const SecretKey& key) {
  const std::vector<i64>& spread = key.response_coefficients();
  if (spread.size() < small.degree())
    throw std::invalid_argument("the search ring is larger than the model's");
  std::vector<i64> own(small.degree());
  for (size_t k = 0; k < own.size(); ++k) own[k] = spread[k * (spread.size() / own.size())];
  return interruptibly([&] { return std::make_unique<SearchSecret>(small, std::move(own)); });
}

py::bytes expansion_keys(const SearchSecret& secret, size_t count) {
  const SmallRing& small = secret.small_ring();
  if (count > small.degree()) throw std::invalid_argument("a ciphertext has fewer coefficients");
  const size_t size = search::expansion_levels(count) * small.key_bytes();
  return make_bytes(size, [&](Bytes out) { secret.write_keys(out); });
}

py::bytes encrypt_query(const SearchSecret& secret, const Array<i64>& message) {
  const std::span values(message.data(), static_cast<size_t>(message.size()));
  const size_t size = secret.small_ring().query_bytes();
  return make_bytes(size, [&](Bytes out) { secret.encrypt(values, out); });
}

Array<std::int32_t> decrypt_responses(const SearchSecret& secret, const py::bytes& responses) {
  const auto phases = interruptibly([&, data = view(responses)] { return secret.decrypt(data); });
  return Array<std::int32_t>(static_cast<py::ssize_t>(phases.size()), phases.data());
}

void set_vectors(ScoreTable& table, size_t block, const Array<std::int16_t>& vectors) {
  const std::span values(vectors.data(), static_cast<size_t>(vectors.size()));
  interruptibly([&] { table.set_block(block, values); });
}

py::bytes score_query(const ScoreTable& table, const py::bytes& keys, const py::bytes& query) {
  const ConstBytes own_keys = view(keys), own_query = view(query);
  return make_bytes(table.response_bytes(),
                    [&](Bytes out) { table.score(own_keys, own_query, out); });
}

py::bytes score_outputs(const ScoreTable& table, const py::bytes& keys,
                        const std::vector<py::bytes>& outputs, const std::vector<size_t>& periods) {
  const ConstBytes own_keys = view(keys);
  std::vector<ConstBytes> views(outputs.size());
  std::ranges::transform(outputs, views.begin(), view);
  return make_bytes(table.response_bytes(),
                    [&](Bytes out) { table.score_outputs(own_keys, views, periods, out); });
}

void set_cells(FetchTable& table, size_t first, const py::bytes& cells) {
  interruptibly([&, data = view(cells)] { table.set_cells(first, data); });
}

py::bytes fetch_cells(const FetchTable& table, const py::bytes& keys, const py::bytes& queries) {
  const ConstBytes own_keys = view(keys), own_queries = view(queries);
  return make_bytes(own_queries.size() / table.query_bytes() * table.answer_bytes(),
                    [&](Bytes out) { table.fetch(own_keys, own_queries, out); });
}

}  // namespace

void bind_search(py::module_& module) {
  module.attr("SEARCH_RESPONSE_BITS") = SmallRing::kResponseBits;
  module.attr("FETCH_PLAIN_BITS") = FetchTable::kPlainBits;
  module.attr("FETCH_LONGEST_SIDE") = FetchTable::kLongestSide;
  py::class_<SmallRing>(module, "SmallRing")
      .def(py::init(&make_small_ring), "degree"_a, "prime"_a, "insecure"_a, "kernel"_a, "threads"_a)
      .def_property_readonly("degree", &SmallRing::degree)
      .def_property_readonly("prime", [](const SmallRing& small) { return small.primes[0]; })
      .def_property_readonly("query_bytes", &SmallRing::query_bytes)
      .def_property_readonly("response_bytes", &SmallRing::response_bytes);
  py::class_<SearchSecret>(module, "SearchSecret")
      .def(py::init(&new_search_secret), "ring"_a, py::keep_alive<1, 2>())
      .def(py::init(&response_secret), "ring"_a, "key"_a, py::keep_alive<1, 2>())
      .def("expansion_keys", &expansion_keys, "count"_a)
      .def("encrypt", &encrypt_query, "message"_a)
      .def("decrypt", &decrypt_responses, "responses"_a);
  py::class_<ScoreTable>(module, "ScoreTable")
      .def(py::init<const SmallRing&, size_t, size_t>(), "ring"_a, "features"_a, "blocks"_a,
           py::keep_alive<1, 2>())
      .def("set_block", &set_vectors, "block"_a, "vectors"_a)
      .def("score", &score_query, "keys"_a, "query"_a)
      .def("score_outputs", &score_outputs, "keys"_a, "outputs"_a, "periods"_a);
  py::class_<FetchTable>(module, "FetchTable")
      .def(py::init<const SmallRing&, size_t, size_t, size_t>(), "ring"_a, "rows"_a, "columns"_a,
           "width"_a, py::keep_alive<1, 2>())
      .def("set_cells", &set_cells, "first"_a, "cells"_a)
      .def("fetch", &fetch_cells, "keys"_a, "queries"_a);
}

}  // namespace fheformer::bindings
