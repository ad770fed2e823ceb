#include "ckks/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>
#include <string>

#include "ring/primes.hpp"
#include "rlwe/key_switch.hpp"

namespace fheformer {
namespace {

constexpr int kMinLogDegree = 10, kMaxLogDegree = 17;
constexpr int kMinPrimeBits = 28;
constexpr size_t kMaxPrimes = 120;

// docs/architecture.md derives these sizes from the bootstrap's noise.
constexpr int kBottomBits = 40, kLoweringBits = 47, kEvalModBits = 50, kRaiseStageBits = 43;
// The widest that the FMA kernels transform without intermediate reductions.
constexpr int kSpecialBits = 48;
constexpr size_t kMaxSpecials = 11;

void require_valid(bool condition, const std::string& rule) {
  if (!condition) throw std::invalid_argument("invalid CKKS parameters: " + rule);
}

void require_degree(int log_degree) {
  require_valid(log_degree >= kMinLogDegree && log_degree <= kMaxLogDegree,
                "log2 of the ring degree is " + std::to_string(log_degree) + ", not from 10 to 17");
}

}  // namespace

Basis Basis::below(size_t primes) const {
  const size_t from_high = std::min(primes, high);
  if (primes - from_high >= low) throw std::invalid_argument("the ciphertext has no level left");
  return {low - (primes - from_high), high - from_high};
}

Parameters::Parameters(int log_degree, std::vector<u64> low, std::vector<u64> high,
                       std::vector<u64> special, bool insecure)
    : log_degree_(log_degree),
      low_(std::move(low)),
      high_(std::move(high)),
      special_(std::move(special)),
      insecure_(insecure) {
  for (const auto* part : {&low_, &high_, &special_})
    all_.insert(all_.end(), part->begin(), part->end());
  validate();
  // Working upwards averages the primes, where squaring downwards would let the scale run away.
  scales_.push_back(static_cast<double>(low_[kBasePrimes]));
  for (size_t level = 1; level <= levels(); ++level) {
    scales_.push_back(std::sqrt(scales_.back() * top_value(at_level(level))));
  }
}

void Parameters::validate() const {
  require_degree(log_degree_);
  require_valid(low_.size() > kBasePrimes, "there must be at least one level");
  require_valid(high_.empty() || high_.size() == kEvalModPrimes + kRaiseStagePrimes,
                "a bootstrap needs exactly 12 high primes");
  require_valid(special_.size() >= 2, "there must be at least two special primes");
  require_valid(all_.size() <= kMaxPrimes, "there are more than 120 primes");
  require_valid(std::set(all_.begin(), all_.end()).size() == all_.size(), "a prime is repeated");
  for (const u64 prime : all_) {
    require_valid(prime >> (kMinPrimeBits - 1) != 0 && prime >> kMaxPrimeBits == 0 &&
                      prime % (2 * degree()) == 1 && is_prime(prime),
                  std::to_string(prime) + " is not a prime of 28 to 50 bits that is 1 modulo 2N");
  }
  const Gadget largest = gadget(full(), special_.size());
  require_valid(largest.digits.size() <= kMaxDigits,
                "the special primes are too few for the chain");
  if (!insecure_) require_secure(SecretKind::kDense, degree(), bits(largest.primes()));
}

Parameters Parameters::choose(int log_degree, size_t levels, int scale_bits, bool bootstraps,
                              bool insecure) {
  require_degree(log_degree);
  require_valid(levels <= kMaxPrimes, "there are more than 120 levels");
  require_valid(scale_bits >= 30 && scale_bits <= kMaxPrimeBits,
                "the scale must have 30 to 50 bits");
  const size_t degree = size_t{1} << log_degree;
  std::vector<u64> taken, low, high, special;
  int total_bits = 0;
  const auto append = [&](std::vector<u64>& part, size_t count, int bits) {
    for (size_t i = 0; i < count; ++i, total_bits += bits) {
      taken.push_back(next_ntt_prime(bits, degree, taken));
      part.push_back(taken.back());
    }
  };
  append(low, 1, kBottomBits);
  append(low, kBasePrimes - 1, kLoweringBits);
  append(low, levels, scale_bits);
  if (bootstraps) {
    append(high, kEvalModPrimes, kEvalModBits);
    append(high, kRaiseStagePrimes, kRaiseStageBits);
  }

  // Toy rings get the chain of the real one, so that tests exercise the same digits.
  const int spare = modulus_limit(SecretKind::kDense, insecure ? 1 << 16 : degree) - total_bits;
  const size_t most = std::clamp<size_t>(std::max(spare, 0) / kSpecialBits, 2, kMaxSpecials);
  append(special, most, kSpecialBits);
  Parameters widest(log_degree, low, high, special, insecure);
  // The fewest special primes that still give the fewest digits.
  const auto digits = [&](size_t count) {
    return widest.gadget(widest.full(), count).digits.size();
  };
  while (special.size() > 2 && digits(special.size() - 1) == digits(most)) special.pop_back();
  return {log_degree, low, high, special, insecure};
}

Primes Parameters::primes(Basis basis) const {
  Primes indices;
  for (size_t i = 0; i < basis.low; ++i) indices.push_back(i);
  for (size_t i = 0; i < basis.high; ++i) indices.push_back(low_.size() + i);
  return indices;
}

double Parameters::bits(const Primes& primes) const {
  double total = 0;
  for (const size_t prime : primes) total += std::log2(static_cast<double>(all_[prime]));
  return total;
}

size_t Parameters::top(Basis basis) const {
  return basis.high > 0 ? low_.size() + basis.high - 1 : basis.low - 1;
}

size_t Parameters::special_count(Basis basis) const {
  return at_level(0).contains(basis) ? std::min(kBasePrimes, special_.size()) : special_.size();
}

Primes Parameters::specials(size_t count) const {
  Primes indices;
  for (size_t i = 0; i < count; ++i) indices.push_back(low_.size() + high_.size() + i);
  return indices;
}

Gadget Parameters::gadget(Basis basis, size_t special_count) const {
  Gadget result{{}, specials(special_count)};
  const double budget = bits(result.specials) - kDigitSlackBits;
  double used = budget;
  for (const size_t prime : primes(full())) {
    const double size = bits({prime});
    if (used + size > budget) {
      result.digits.emplace_back();
      used = 0;
    }
    used += size;
    const bool wanted = prime < low_.size() ? prime < basis.low : prime - low_.size() < basis.high;
    if (wanted) result.digits.back().push_back(prime);
  }
  while (result.digits.back().empty()) result.digits.pop_back();
  return result;
}

}  // namespace fheformer
