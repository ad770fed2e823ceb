#include "ckks/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "rlwe/route.hpp"

namespace fheformer {

Basis Basis::below(size_t primes) const {
  const size_t from_high = std::min(primes, high);
  if (primes - from_high >= low) throw std::invalid_argument("the ciphertext has no level left");
  return {low - (primes - from_high), high - from_high};
}

Parameters::Parameters(Recipe recipe) : recipe_(std::move(recipe)) {
  recipe_.validate();
  for (const auto* part : {&low(), &high(), &special()})
    all_.insert(all_.end(), part->begin(), part->end());
  // Working upwards averages the primes, where squaring downwards would let the scale run away.
  scales_.push_back(top_value(at_level(1)));
  for (size_t level = 1; level <= levels(); ++level) {
    scales_.push_back(std::sqrt(scales_.back() * top_value(at_level(level))));
  }
}

Primes Parameters::primes(Basis basis) const {
  Primes indices;
  for (size_t i = 0; i < basis.low; ++i) indices.push_back(i);
  for (size_t i = 0; i < basis.high; ++i) indices.push_back(low().size() + i);
  return indices;
}

double Parameters::bits(const Primes& primes) const {
  double total = 0;
  for (const size_t prime : primes) total += std::log2(static_cast<double>(all_[prime]));
  return total;
}

size_t Parameters::top(Basis basis) const {
  return basis.high > 0 ? low().size() + basis.high - 1 : basis.low - 1;
}

double Parameters::before_lowering(double scale) const {
  for (size_t low = 2; low <= recipe_.base_primes; ++low) scale *= top_value({low, 0});
  return scale;
}

size_t Parameters::special_count(Basis basis) const {
  return at_level(0).contains(basis) ? recipe_.base_specials : special().size();
}

Primes Parameters::specials(size_t count) const {
  Primes indices;
  for (size_t i = 0; i < count; ++i) indices.push_back(low().size() + high().size() + i);
  return indices;
}

Gadget Parameters::gadget(Basis basis) const {
  const size_t count = special_count(basis);
  if (count < special().size()) return {{primes(basis)}, specials(count)};
  Gadget result{{}, specials(count)};
  size_t prime = 0;
  for (const size_t size : recipe_.digits) {
    Primes& digit = result.digits.emplace_back();
    for (const size_t end = prime + size; prime < end; ++prime) {
      if (prime < low().size() ? prime < basis.low : prime - low().size() < basis.high)
        digit.push_back(prime);
    }
  }
  while (result.digits.back().empty()) result.digits.pop_back();
  // No route takes more special primes than cover the whole basis.
  const double needed = bits(primes(basis)) + kDigitSlackBits;
  while (recipe_.trims_keys && bits(specials(result.specials.size() - 1)) >= needed) {
    result.unused.push_back(result.specials.back());
    result.specials.pop_back();
  }
  return result;
}

}  // namespace fheformer
