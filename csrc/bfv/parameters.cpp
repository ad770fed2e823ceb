#include "bfv/parameters.hpp"

#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "ring/primes.hpp"
#include "ring/random.hpp"

namespace fheformer::bfv {
namespace {

constexpr int kLeafBits = 45, kLevelBits = 34, kSpecialBits = 48, kSampleBits = 26;
constexpr size_t kLevelsPerDigit = 4;
constexpr int kMinLogDegree = 9;

size_t square_root(size_t power_of_two) { return size_t{1} << (std::bit_width(power_of_two) / 2); }

}  // namespace

const std::vector<u64>& all_primes() {
  static const std::vector<u64> primes = [] {
    std::vector<u64> found;
    for (const auto& [end, bits] : {std::pair{kLeafPrimes, kLeafBits},
                                    {kTopPrimes, kLevelBits},
                                    {kSamplePrime, kSpecialBits},
                                    {kPlainPrime, kSampleBits}}) {
      while (found.size() < end) found.push_back(next_ntt_prime(bits, 1 << kLogDegree, found));
    }
    found.push_back(kPlainModulus);
    return found;
  }();
  return primes;
}

Primes first_primes(size_t count) {
  Primes primes(count);
  std::iota(primes.begin(), primes.end(), 0);
  return primes;
}

Gadget gadget(size_t primes) {
  Gadget result{{first_primes(kLeafPrimes)}, {kTopPrimes, kTopPrimes + 1, kTopPrimes + 2}};
  for (size_t prime = kLeafPrimes; prime < primes; ++prime) {
    if ((prime - kLeafPrimes) % kLevelsPerDigit == 0) result.digits.emplace_back();
    result.digits.back().push_back(prime);
  }
  return result;
}

Gadget gadget(Key key) {
  if (key >= Key::kToSamples) return {{{kSamplePrime}}, {}};
  if (key == Key::kPacking) return {{first_primes(kTopPrimes)}, {}};
  return gadget(key <= Key::kGiant ? kTopPrimes : kLeafPrimes);
}

Parameters::Parameters(int log_degree, bool insecure)
    : log_degree_(log_degree), insecure_(insecure) {
  if (log_degree > kLogDegree || log_degree < (insecure ? kMinLogDegree : kLogDegree))
    throw std::invalid_argument("look-up tables need a ring of 2^15, or a toy one from 2^9 on");
}

size_t Parameters::steps(Key key) const {
  if (key == Key::kBaby) return 1;
  if (key == Key::kGiant) return square_root(sample_degree());
  if (key == Key::kWideBaby) return block();
  return key == Key::kWideGiant ? block() * square_root(degree() / 2 / block()) : 0;
}

u64 Parameters::galois(Key key) const {
  return key == Key::kFlip ? 2 * degree() - 1 : rotation_galois(steps(key), degree());
}

double Parameters::switch_noise() const {
  constexpr double kDigitSquare = 1.5;  // the mean over -2, -1, 0 and 1
  const double variance = SecretRandom::kNoiseBound / 2.0 * kDigitSquare *
                          static_cast<double>(kSampleDigits * degree());
  return std::sqrt(variance) * kPlainModulus / static_cast<double>(all_primes()[kSamplePrime]);
}

double Parameters::input_noise() const {
  const double rounding = (1 + 2 * static_cast<double>(sample_degree()) / 3) / 12;
  return std::hypot(std::sqrt(rounding), switch_noise());
}

size_t Parameters::key_bytes() const {
  size_t total = 0;
  for (size_t key = 0; key < kKeys; ++key)
    total += key_size(gadget(static_cast<Key>(key)), all_primes(), degree());
  return total;
}

size_t Parameters::key_limbs() {
  size_t total = 0;
  for (size_t key = 0; key < kKeys; ++key) {
    const Gadget shape = gadget(static_cast<Key>(key));
    total += shape.digits.size() * shape.primes().size();
  }
  return total;
}

}  // namespace fheformer::bfv
