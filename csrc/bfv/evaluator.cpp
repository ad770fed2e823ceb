#include "bfv/evaluator.hpp"

#include <stdexcept>

namespace fheformer::bfv {
namespace {

Primes between(size_t first, size_t end) {
  Primes primes = first_primes(end);
  primes.erase(primes.begin(), primes.begin() + static_cast<i64>(first));
  return primes;
}

u64 divided(const Context& context, u64 factor, const Primes& dropped) {
  const Modulus& t = context.plain_modulus();
  return t.multiply(factor, t.invert(context.ring.product(dropped, kPlainPrime)));
}

}  // namespace

Evaluator::Evaluator(const Context& context, const Keys& keys) : context_(&context), keys_(&keys) {
  if (keys.degree() != context.ring.degree())
    throw std::invalid_argument("the tables' keys were made for another ring");
}

Ciphertext Evaluator::copy(const Ciphertext& x) const {
  const Primes primes = first_primes(x.primes);
  return {{ring().copy(x.polys[0], primes), ring().copy(x.polys[1], primes)}, x.primes, x.factor};
}

Ciphertext Evaluator::multiply(const Ciphertext& a, const Ciphertext& b, size_t primes) const {
  if (a.primes <= primes || b.primes <= primes) throw std::logic_error("a factor is too low");
  const Primes all = first_primes(primes + 1);
  std::array terms{ring().allocate(all), ring().allocate(all), ring().allocate(all)};
  ring().for_each_prime(all, [&](size_t prime) {
    const KernelSet& kernels = ring().kernels();
    const Modulus& q = ring().modulus(prime);
    alignas(64) u64 scaled[2][kChunk];
    for (size_t x = 0; x < ring().degree(); x += kChunk) {
      for (size_t half = 0; half < 2; ++half) {
        const u64* limb = a.polys[half][prime] + x;
        kernels.combine(scaled[half], {&limb, &kPlainModulus, 1, q.bits}, kChunk, q);
      }
      const u64 *left[] = {scaled[0], scaled[1]},
                *right[] = {b.polys[1][prime] + x, b.polys[0][prime] + x};
      kernels.dot(terms[0][prime] + x, {left, right + 1, 1}, kChunk, q);
      kernels.dot(terms[1][prime] + x, {left, right, 2}, kChunk, q);
      kernels.dot(terms[2][prime] + x, {left + 1, right, 1}, kChunk, q);
    }
  });
  return relinearize(terms, primes + 1, primes, a.factor * b.factor % kPlainModulus);
}

Ciphertext Evaluator::relinearize(const std::array<Poly, 3>& terms, size_t primes, size_t kept,
                                  u64 factor) const {
  const Route route = cheapest_route(gadget(primes), all_primes());
  Pair result = switch_key(ring(), Decomposition(ring(), terms[2], route),
                           keys_->get(Key::kRelinearize), {{terms.data(), &terms[1]}});
  finish_switch(ring(), result, route, first_primes(kept), between(kept, primes));
  return {std::move(result), kept, divided(*context_, factor, between(kept, primes))};
}

Ciphertext Evaluator::move(const Ciphertext& x, Key key) const {
  const Route route = cheapest_route(gadget(x.primes), all_primes());
  Pair result = switch_key(ring(), Decomposition(ring(), x.polys[1], route), keys_->get(key),
                           {{x.polys.data(), nullptr}});
  finish_switch(ring(), result, route, route.primes);
  return {std::move(result), x.primes, x.factor};
}

void Evaluator::add(Ciphertext& sum, const Ciphertext& x) const {
  ring().for_each_prime(first_primes(sum.primes), [&](size_t prime) {
    for (size_t half = 0; half < 2; ++half) {
      u64* limb = sum.polys[half][prime];
      ring().kernels().add(limb, limb, x.polys[half][prime], ring().degree(),
                           ring().modulus(prime));
    }
  });
}

void Evaluator::add_plain(Ciphertext& x, const std::vector<i64>& plaintext) const {
  const Poly phase = context_->phase(plaintext, x.primes);
  ring().for_each_prime(first_primes(x.primes), [&](size_t prime) {
    u64* body = x.polys[0][prime];
    ring().kernels().add(body, body, phase[prime], ring().degree(), ring().modulus(prime));
  });
}

void Evaluator::rescale(Ciphertext& x, size_t kept) const {
  divide_and_round(ring(), x.polys, first_primes(kept), between(kept, x.primes));
  x.factor = divided(*context_, x.factor, between(kept, x.primes));
  x.primes = kept;
}

Ciphertext Evaluator::packed_secret() const {
  const SwitchingKey& key = keys_->get(Key::kPacking);
  const Primes primes = first_primes(kTopPrimes);
  Pair polys{ring().copy(key.bodies[0], primes), ring().allocate(primes)};
  const UniformPoly mask(key.seed, 0);
  ring().for_each_prime(primes, [&](size_t prime) {
    mask.fill(polys[1][prime], 0, ring().degree(), prime, ring().modulus(prime));
  });
  return {std::move(polys), kTopPrimes};
}

// The samples' secret is secure only up to 26 bits, which leaves no room for a special prime.
Coefficients Evaluator::to_samples(const Coefficients& x) const {
  // With this added, each digit in base 4 less 2 is a digit of the mask, from -2 to 1.
  constexpr u64 kTwos = ((u64{1} << 2 * kSampleDigits) - 1) / 3 * 2;
  const size_t degree = ring().degree();
  const Modulus& q = ring().modulus(kSamplePrime);
  std::vector<u64> shifted(degree);
  for (size_t k = 0; k < degree; ++k)
    shifted[k] = q.add(switch_modulus(x.polys[1][k], x.modulus, q.value), kTwos);

  std::array<Limb, kSampleDigits> digits, masks;
  std::array<const u64*, kSampleDigits> left{}, right[2]{};
  ring().threads().for_each(kSampleDigits, [&](size_t digit) {
    const SwitchingKey& key = keys_->get(Key::kToSamples, digit);
    u64 *limb = (digits[digit] = ring().limb()).get(), *mask = (masks[digit] = ring().limb()).get();
    for (size_t k = 0; k < degree; ++k) limb[k] = q.add(shifted[k] >> 2 * digit & 3, q.value - 2);
    ring().ntt(kSamplePrime).forward(limb, limb);
    UniformPoly(key.seed, 0).fill(mask, 0, degree, kSamplePrime, q);
    left[digit] = limb;
    right[0][digit] = key.bodies[0][kSamplePrime];
    right[1][digit] = mask;
  });
  Pair sums{ring().allocate({kSamplePrime}), ring().allocate({kSamplePrime})};
  for (size_t half = 0; half < 2; ++half) {
    ring().kernels().dot(sums[half][kSamplePrime], {left.data(), right[half].data(), kSampleDigits},
                         degree, q);
  }
  Coefficients result(ring(), sums, kSamplePrime);
  for (size_t k = 0; k < degree; ++k) {
    u64& body = result.polys[0][k];
    body = q.add(body, switch_modulus(x.polys[0][k], x.modulus, q.value));
  }
  return result;
}

}  // namespace fheformer::bfv
