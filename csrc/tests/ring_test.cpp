// Base conversion, threads, and the noise and limits of RLWE samples.
#include <cmath>

#include "ring/bit_packing.hpp"
#include "ring/primes.hpp"
#include "tests/fixture.hpp"

namespace fheformer::test {
namespace {

u64 residue(i128 value, const Modulus& q) {
  return q.reduce(static_cast<i64>(value % static_cast<i128>(q.value)));
}

TEST(division_rounds_to_the_nearest_integer) {
  InsecureRing toy(2);
  const Ring& ring = toy.context.ring;
  const Primes kept{0, 3}, dropped{1, 4};
  const i128 divisor = i128{ring.modulus(1).value} * ring.modulus(4).value;
  std::vector<i128> quotients(ring.degree()), values(ring.degree());
  for (size_t k = 0; k < values.size(); ++k) {
    quotients[k] = static_cast<i64>(toy.random()) >> 30;
    values[k] =
        quotients[k] * divisor + divisor / 2001 * (static_cast<i64>(toy.random() % 2001) - 1000);
  }
  Poly poly = ring.allocate(kept + dropped);
  for (const size_t prime : kept + dropped) {
    for (size_t k = 0; k < values.size(); ++k)
      poly[prime][k] = residue(values[k], ring.modulus(prime));
    ring.ntt(prime).forward(poly[prime], poly[prime]);
  }
  divide_and_round(ring, {&poly, 1}, kept, dropped);
  CHECK(!poly.has(1));
  for (const size_t prime : kept) {
    ring.ntt(prime).inverse(poly[prime], poly[prime]);
    for (size_t k = 0; k < values.size(); ++k)
      CHECK(poly[prime][k] == residue(quotients[k], ring.modulus(prime)), k);
  }
}

TEST(every_kernel_set_permutes_as_an_automorphism_does) {
  constexpr size_t n = 1024;
  for (const KernelSet* kernels : kernels_under_test()) {
    const Ring ring(n, {next_ntt_prime(40, n, {})}, *kernels, 1);
    for (const u64 galois : {3, 5, 25, 1031, 2047}) {
      std::vector<u64> x(n), expected(n), found(n), unused(n);
      x[1] = 1;
      expected[galois % n] = galois < n ? 1 : ring.modulus(0).value - 1;
      for (u64* poly : {x.data(), expected.data()}) ring.ntt(0).forward(poly, poly);
      kernels->key_products({{found.data(), unused.data()}},
                            {nullptr, {}, 0, {x.data(), nullptr}, 1}, ring.automorphism(galois), n,
                            ring.modulus(0));
      CHECK(found == expected, kernels->name, galois);
    }
  }
}

TEST(a_route_takes_only_the_lifts_and_special_primes_that_it_needs) {
  const Parameters chain(sample_recipe(16, 14, true, 40, 10));
  const auto route_at = [&](Basis basis) {
    return key_route(chain, relinearization_key(chain, basis), basis);
  };
  for (size_t low = 1; low <= chain.low().size(); ++low) {
    for (size_t high = 0; high <= chain.full().high; ++high) {
      const Route route = route_at({low, high});
      size_t lifted = 0;
      for (const Primes& lift : route.lifts) {
        CHECK(chain.bits(lift) + kDigitSlackBits <= chain.bits(route.specials), low, high);
        lifted += lift.size();
      }
      CHECK(lifted == low + high, low, high);
    }
  }
  // The 174 bits of level 1 fit under four special primes.
  CHECK(route_at(chain.at_level(1)).lifts.size() == 1 &&
        route_at(chain.at_level(1)).specials.size() == 4);
  CHECK(route_at(chain.full()).unused.empty());
}

// The standard deviation of body + mask * s on one prime.
double noise_of(const Ring& ring, const Secret& secret, const Poly& body, const UniformPoly& mask,
                size_t prime) {
  const Modulus& q = ring.modulus(prime);
  std::vector<u64> noise(ring.degree());
  mask.fill(noise.data(), 0, noise.size(), prime, q);
  for (size_t x = 0; x < noise.size(); ++x)
    noise[x] = q.add(body[prime][x], q.multiply(noise[x], secret.residues()[prime][x]));
  ring.ntt(prime).inverse(noise.data(), noise.data());
  double squares = 0;
  for (const u64 e : noise) squares += std::pow(static_cast<double>(std::min(e, q.value - e)), 2);
  return std::sqrt(squares / static_cast<double>(noise.size()));
}

TEST(every_digit_of_a_key_has_the_standard_noise) {
  const InsecureRing toy(2, false, 14);
  const Ring& ring = toy.context.ring;
  const Gadget gadget{{{0}, {1}}, {5}};
  const Secret secret = Secret::generate(ring, gadget.primes(), false);
  const SwitchingKey key =
      make_switching_key(ring, secret.squared(gadget.primes()), secret, gadget);
  for (size_t digit = 0; digit < 2; ++digit) {
    const double deviation =
        noise_of(ring, secret, key.bodies[digit], UniformPoly(key.seed, digit), 5);
    CHECK(deviation > 3.12 && deviation < 3.36, deviation);
  }
}

TEST(a_sample_past_its_secrets_limit_is_refused) {
  const InsecureRing toy(8, false, 14);  // limits: 430 bits dense, 77 sparse
  const Primes all = toy.parameters.primes(toy.parameters.full());
  const UniformPoly mask(Seed{}, 0);
  const Secret dense = Secret::generate(toy.context.ring, all, false);
  const Secret sparse = Secret::generate_sparse(toy.context.ring, 32, all, false);
  CHECK(!rejects([&] { dense.sample(mask, toy.parameters.primes({10, 0})); }));
  CHECK(rejects([&] { dense.sample(mask, all); }));
  CHECK(!rejects([&] { sparse.sample(mask, {0}); }));
  CHECK(rejects([&] { sparse.sample(mask, {0, 1}); }));
  CHECK(rejects([&] { Secret::generate_sparse(toy.context.ring, 31, all, false); }));
}

TEST(packed_limbs_come_back_and_bad_ones_are_refused) {
  const InsecureRing toy(2);
  const Ring& ring = toy.context.ring;
  const Primes primes{0, 1};
  const Ciphertext x = toy.secret.encrypt({1}, 0);
  std::vector<std::uint8_t> bytes(ring.degree() / 8 * (40 + 47));
  CHECK(pack(ring, x.polys[0], primes, bytes).empty());
  Poly back;
  CHECK(unpack(ring, back, primes, bytes).empty());
  for (const size_t prime : primes)
    CHECK(std::equal(back[prime], back[prime] + ring.degree(), x.polys[0][prime]));
  CHECK(rejects([&] { unpack(ring, back, primes, std::span(bytes).first(bytes.size() - 1)); }));
  std::ranges::fill(bytes, 0xff);
  CHECK(rejects([&] { unpack(ring, back, primes, bytes); }));
}

TEST(the_pool_runs_each_task_once_and_survives_an_interrupt) {
  ThreadPool pool(4);
  for (size_t count = 0; count < 200; ++count) {
    std::vector<std::atomic<int>> runs(count);
    pool.for_each(count, [&](size_t i) { pool.for_each(2, [&](size_t /*inner*/) { ++runs[i]; }); });
    CHECK(std::ranges::all_of(runs, [](const std::atomic<int>& times) { return times == 2; }));
  }
  std::atomic<size_t> done = 0;
  {
    const InterruptScope scope([] { throw std::invalid_argument("stop"); });
    CHECK(rejects([&] {
      pool.for_each(
          100000, [](size_t /*i*/) { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
    }));
  }
  pool.for_each(10, [&](size_t /*i*/) { ++done; });
  CHECK(done == 10);
}

TEST(jobs_overlap_and_one_that_fails_ends_the_others) {
  ThreadPool pool(3);
  for (const bool fails : {false, true, false}) {
    std::atomic<size_t> arrived = 0, tasks = 0;
    size_t taken = 0;
    const auto job = [&] {
      const size_t place = ++arrived;
      while (arrived < 3) std::this_thread::yield();  // which needs three at once
      if (fails && place == 2) throw std::invalid_argument("stop");
      pool.for_each(fails ? SIZE_MAX / 2 : 100, [&](size_t /*i*/) { ++tasks; });
    };
    const auto take = [&] { return taken++ < 7 ? ThreadPool::Job(job) : ThreadPool::Job(); };
    CHECK(rejects([&] { pool.run_jobs(take, [] {}); }) == fails);
    CHECK(fails ? arrived == 3 : tasks == 700);
  }
}

}  // namespace
}  // namespace fheformer::test
