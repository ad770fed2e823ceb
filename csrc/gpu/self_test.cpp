#include "gpu/self_test.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "ckks/cpu_device.hpp"
#include "gpu/device.hpp"
#include "ring/primes.hpp"

namespace fheformer::gpu {
namespace {

Primes run_of(size_t first, size_t end) {
  Primes primes(end - first);
  std::iota(primes.begin(), primes.end(), first);
  return primes;
}

std::vector<u64> primes_of(const std::vector<int>& sizes, size_t degree) {
  std::vector<u64> primes;
  primes.reserve(sizes.size());
  for (const int bits : sizes) primes.push_back(next_ntt_prime(bits, degree, primes));
  return primes;
}

// Inputs for one device. Two of these, asked in the same order, give the same ones.
class Inputs {
 public:
  Inputs(const Ring& ring, const Device& device) : ring_(ring), device_(device) {}

  Pair pair(const Primes& primes) {
    return {device_.upload(residues(primes), primes), device_.upload(residues(primes), primes)};
  }

  SwitchingKey key(const Gadget& gadget, u64 galois) {
    SwitchingKey made{gadget, seed(), {}, galois};
    for (size_t digit = 0; digit < gadget.digits.size(); ++digit)
      made.bodies.push_back(residues(gadget.primes()));
    return made;
  }

  Plaintext plaintext(size_t size, int shift = 0) {
    Plaintext plain{std::vector<i64>(size), shift, u64{1} << 62};
    for (i64& coefficient : plain.coefficients) coefficient = static_cast<i64>(random_()) / 2;
    return plain;
  }

  std::vector<float> weights(size_t count) {
    std::vector<float> all(count);
    for (float& weight : all) weight = static_cast<float>(static_cast<i64>(random_())) * 0x1p-62F;
    return all;
  }

 private:
  Seed seed() {
    Seed bytes;
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random_());
    return bytes;
  }

  Poly residues(const Primes& primes) {
    const UniformPoly uniform(seed(), 0);
    Poly poly = ring_.allocate(primes);
    for (const size_t prime : primes) {
      const Modulus& q = ring_.modulus(prime);
      uniform.fill(poly[prime], 0, ring_.degree(), prime, q);
      std::fill_n(poly[prime], 2, q.value - 1);
      poly[prime][2] = 0;
    }
    return poly;
  }

  const Ring& ring_;
  const Device& device_;
  std::mt19937_64 random_{20};  // NOLINT(bugprone-random-generator-seed): these inputs are public
};

// Each case returns polynomials on `low_`, or on `all_` for one that has the special primes too.
class Cases {
 public:
  struct Result {
    std::vector<Poly> polys;
    Primes primes;
  };

  Cases(const Ring& ring, const Device& device)
      : degree_(ring.degree()), device_(device), inputs_(ring, device) {}

  Result addition() { return {flat(device_.add(x_, y_, low_)), low_}; }

  Result combination() {
    Combination sum{{{&x_, &y_}, {&y_, &y_}}, 2, {&x_, &y_, &x_}};
    for (const auto& [size, shift] : {std::pair<size_t, int>(2, 0), {degree_, 0}, {64, 5}, {2, 40}})
      sum.plaintexts.push_back(inputs_.plaintext(size, shift));
    return {device_.combine(sum, low_), low_};
  }

  Result modulus_raise() {
    Result raised{{}, all_};
    raised.polys.push_back(device_.raise(x_[0], all_));
    return raised;
  }

  Result division() {
    Pair pair = inputs_.pair(all_);
    device_.divide_and_round(pair, run_of(0, 3), {4, 5, 3}, {6});
    return {flat(std::move(pair)), run_of(0, 3)};
  }

  Result key_switch() {
    const SwitchingKey key = inputs_.key(gadget_, 2 * degree_ - 1);
    Pair after = inputs_.pair(all_);
    return {flat(device_.switch_key(x_[1], route_, key, {{x_.data(), y_.data()}, false, &after})),
            all_};
  }

  // More rows than a thread sums, one of which reads an operand twice.
  Result baby_steps() {
    const SwitchingKey key = inputs_.key(gadget_, rotation_galois(77, degree_));
    const BabySteps steps{route_,
                          {&x_, &y_},
                          {{0, nullptr}, {0, &key}, {1, &key}},
                          {0, 1, 2, 2, 1, 1, 0, 2},
                          {{0, 1, 2}, {3}, {4, 5}, {6}, {7}}};
    std::vector<Plaintext> plaintexts(steps.operand_of_term.size());
    for (Plaintext& plain : plaintexts) plain = inputs_.plaintext(degree_ / 4);
    return {flat(device_.sum(steps, *device_.hold(std::move(plaintexts), true))), all_};
  }

  // At this scale, a coefficient shows every bit of its double.
  Result weight_encoding() {
    Result sums{{}, {0}};
    const BabySteps steps{{{0}, {}, {}, {}}, {&x_}, {{0, nullptr}}, {0, 0, 0}, {{0, 1, 2}}};
    const size_t outputs = 523, inputs = 517;
    const std::vector<float> weights = inputs_.weights(outputs * inputs);
    for (const auto& [columns, cyclic, folded] :
         {std::tuple(1U, false, false), {16, true, false}, {512, false, true}}) {
      const WeightDiagonals diagonals{
          weights,
          outputs,
          inputs,
          columns,
          cyclic,
          folded,
          0 - u64{columns / 2},
          {{0, 0, 0, 0}, {512, 0, 3, columns / 4}, {0, 512, 0 - u64{2}, columns - 1}}};
      for (Poly& poly : flat(device_.sum(steps, *device_.encode(diagonals, 0x1.3p59))))
        sums.polys.push_back(std::move(poly));
    }
    return sums;
  }

 private:
  static std::vector<Poly> flat(std::vector<Pair> pairs) {
    std::vector<Poly> polys;
    for (Pair& pair : pairs) std::ranges::move(pair, std::back_inserter(polys));
    return polys;
  }
  static std::vector<Poly> flat(Pair pair) {
    return {std::make_move_iterator(pair.begin()), std::make_move_iterator(pair.end())};
  }

  size_t degree_;
  const Device& device_;
  Inputs inputs_;
  Primes low_ = run_of(0, 4), all_ = run_of(0, 6);
  Gadget gadget_{{{0, 1}, {2}, {3}}, {4, 5, 6}};
  Route route_{low_, {{0, 1}, {2, 3}}, {0, 1, 1}, {4, 5}, {6}};
  Pair x_ = inputs_.pair(low_), y_ = inputs_.pair(low_);
};

double least_switch_seconds(const Ring& ring, const Device& device) {
  const Primes low = run_of(0, 16);
  const Gadget gadget{{run_of(0, 8), run_of(8, 16)}, run_of(16, 24)};
  const Route route{low, gadget.digits, {0, 1}, gadget.specials};
  Inputs inputs(ring, device);
  const Pair x = inputs.pair(low);
  const SwitchingKey key = inputs.key(gadget, 5);
  double least = INFINITY;
  for (size_t round = 0; round < 4; ++round) {
    const auto start = std::chrono::steady_clock::now();
    Pair result = device.switch_key(x[1], route, key, {{x.data(), nullptr}});
    device.finish_switch(result, route, low);
    device.finish();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    least = std::min(least, taken.count());
  }
  return least;
}

}  // namespace

void self_test(const std::shared_ptr<Queue>& queue, const KernelSet& kernels, size_t threads,
               size_t log_degree, const std::string& only) {
  if (log_degree < 10 || log_degree > 17) throw std::invalid_argument("no such ring");
  const size_t degree = size_t{1} << log_degree;
  std::vector<u64> primes = primes_of({50, 28, 33, 40, 50, 48, 48}, degree);
  // Just past a power of two, so that about half of its masks are drawn again.
  for (primes[3] = (u64{1} << 39) + 1; !is_prime(primes[3]);) primes[3] += 2 * degree;
  const Ring ring(degree, primes, kernels, threads);
  const Encoder encoder(degree / 2);
  const std::unique_ptr<Device> cpu = make_cpu_device(ring, encoder);
  const std::unique_ptr<Device> device = device_on(queue)(ring, encoder);
  Cases theirs(ring, *cpu), ours(ring, *device);
  for (const auto& [name, run] : {std::pair("addition", &Cases::addition),
                                  {"modulus raise", &Cases::modulus_raise},
                                  {"division", &Cases::division},
                                  {"sum of products", &Cases::combination},
                                  {"key switch", &Cases::key_switch},
                                  {"linear transform", &Cases::baby_steps},
                                  {"encoding of weights", &Cases::weight_encoding}}) {
    if (!only.empty() && only != name) continue;
    const Cases::Result expected = (theirs.*run)(), found = (ours.*run)();
    for (size_t k = 0; k < expected.polys.size(); ++k) {
      const std::optional<Poly> poly = device->download(found.polys.at(k), found.primes);
      for (const size_t prime : found.primes) {
        const u64* wanted = expected.polys[k][prime];
        if (poly && std::equal(wanted, wanted + degree, (*poly)[prime])) continue;
        throw DeviceFault(queue->name() + " failed its self-test, since its " + name +
                          " is not the CPU's: update its driver, and report this");
      }
    }
  }
}

std::pair<double, double> time_key_switch(const std::shared_ptr<Queue>& queue,
                                          const KernelSet& kernels, size_t threads) {
  constexpr size_t kDegree = size_t{1} << 16;
  const Ring ring(kDegree, primes_of(std::vector(24, 48), kDegree), kernels, threads);
  const Encoder encoder(kDegree / 2);
  return {least_switch_seconds(ring, *device_on(queue)(ring, encoder)),
          least_switch_seconds(ring, *make_cpu_device(ring, encoder))};
}

}  // namespace fheformer::gpu
