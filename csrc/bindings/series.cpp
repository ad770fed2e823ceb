// Chebyshev series on plain numbers, which are most of a simulation's arithmetic.
#include <algorithm>
#include <array>

#include "bindings/bindings.hpp"

namespace fheformer::bindings {
namespace {

using namespace py::literals;

// Enough independent recurrences to hide each one's latency.
constexpr size_t kBlock = 64;
using Block = std::array<double, kBlock>;

// Clenshaw's recurrence, two steps at a time.
Block clenshaw(const Block& x, const std::vector<Block>& series) {
  Block twice, nearer{}, farther{};
  for (size_t j = 0; j < kBlock; ++j) twice[j] = 2 * x[j];
  size_t k = series.size() - 1;
  if (k % 2 == 1) nearer = series[k--];
  for (; k > 0; k -= 2) {
    for (size_t j = 0; j < kBlock; ++j) {
      farther[j] = twice[j] * nearer[j] + (series[k][j] - farther[j]);
      nearer[j] = twice[j] * farther[j] + (series[k - 1][j] - nearer[j]);
    }
  }
  for (size_t j = 0; j < kBlock; ++j) nearer[j] = x[j] * nearer[j] + (series[0][j] - farther[j]);
  return nearer;
}

Array<double> chebyshev_series(const Array<double>& x, const Array<double>& table) {
  if (table.ndim() != 2 || table.size() == 0 || x.size() % table.shape(1) != 0) {
    throw std::invalid_argument("the coefficients' period does not divide the values");
  }
  Array<double> result(x.size());
  const auto size = static_cast<size_t>(x.size()), period = static_cast<size_t>(table.shape(1));
  // Blocks this far apart share their coefficients.
  const size_t stride = period * std::max<size_t>(kBlock / period, 1);
  const double *in = x.data(), *coefficients = table.data();
  double* out = result.mutable_data();
  std::vector<Block> series(static_cast<size_t>(table.shape(0)));

  const py::gil_scoped_release released;
  for (size_t column = 0; column < stride; column += kBlock) {
    for (size_t k = 0; k < series.size(); ++k) {
      for (size_t j = 0; j < kBlock; ++j)
        series[k][j] = coefficients[k * period + (column + j) % period];
    }
    for (size_t start = column; start < size; start += stride) {
      const size_t count = std::min({kBlock, stride - column, size - start});
      Block block{};
      std::copy_n(in + start, count, block.begin());
      std::copy_n(clenshaw(block, series).begin(), count, out + start);
    }
  }
  return result;
}

}  // namespace

void bind_series(py::module_& module) {
  module.def("chebyshev_series", &chebyshev_series, "x"_a, "table"_a);
}

}  // namespace fheformer::bindings
