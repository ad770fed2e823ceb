#include "bfv/transforms.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace fheformer::bfv {
namespace {

// As many steps by `baby` as make one by `giant`.
void add_baby_steps(std::vector<BabyStep>& babies, const Evaluator& evaluator, Ciphertext x,
                    Key baby, Key giant, bool flipped) {
  const Parameters& parameters = evaluator.context().parameters;
  babies.push_back({std::move(x), 0, flipped});
  for (size_t steps = parameters.steps(baby); steps < parameters.steps(giant);
       steps += parameters.steps(baby)) {
    babies.push_back({evaluator.move(babies.back().value, baby), steps, flipped});
  }
}

Ciphertext weighted_sum(const Ring& ring, const std::vector<BabyStep>& babies,
                        const std::vector<std::vector<i64>>& plaintexts) {
  const Primes primes = first_primes(babies[0].value.primes);
  Ciphertext sum{{ring.allocate(primes), ring.allocate(primes)}, primes.size()};
  ring.for_each_prime(primes, [&](size_t prime) {
    // Few enough that their NTTs are still in cache.
    constexpr size_t kTerms = 4;
    std::array<Limb, kTerms> limbs{ring.limb(), ring.limb(), ring.limb(), ring.limb()};
    const Modulus& q = ring.modulus(prime);
    for (size_t first = 0; first < babies.size(); first += kTerms) {
      for (size_t i = 0; i < kTerms; ++i) {
        ring.to_residues(limbs[i].get(), plaintexts.at(first + i).data(), ring.degree(),
                         kPlainModulus, prime);
      }
      for (size_t x = 0; x < ring.degree(); x += kChunk) {
        for (size_t half = 0; half < 2; ++half) {
          const u64 *left[kTerms], *right[kTerms];
          for (size_t i = 0; i < kTerms; ++i) {
            left[i] = limbs[i].get() + x;
            right[i] = babies[first + i].value.polys[half][prime] + x;
          }
          alignas(64) u64 part[kChunk];
          u64* out = sum.polys[half][prime] + x;
          ring.kernels().dot(first == 0 ? out : part, {left, right, kTerms}, kChunk, q);
          if (first != 0) ring.kernels().add(out, out, part, kChunk, q);
        }
      }
    }
  });
  return sum;
}

// Slot `to` becomes the sum of entry(to, from) * x[from], over the slots that the baby steps and
// under `span` steps in all bring there. The result has the given `factor`.
template <class Entry>
Ciphertext transform(const Evaluator& evaluator, const std::vector<BabyStep>& babies, Key giant,
                     size_t span, u64 factor, const Entry& entry) {
  const Context& context = evaluator.context();
  const Modulus& t = context.plain_modulus();
  const size_t row = context.ring.degree() / 2, stride = context.parameters.steps(giant);
  const u64 correction = t.multiply(factor, t.invert(babies[0].value.factor));
  std::vector<std::vector<i64>> plaintexts(babies.size());
  Ciphertext total;
  for (size_t steps = span; steps != 0;) {  // Horner's rule, which needs one key
    steps -= stride;
    context.ring.threads().for_each(babies.size(), [&](size_t i) {
      const size_t flip = babies[i].flipped ? row : 0, ahead = babies[i].steps;
      const auto diagonal = [&](size_t slot) {
        return entry(context.along(slot, row - steps), context.along(slot, ahead) ^ flip);
      };
      plaintexts[i] = context.encode(diagonal, correction);
    });
    Ciphertext sum = weighted_sum(context.ring, babies, plaintexts);
    if (total.primes != 0) evaluator.add(sum, evaluator.move(total, giant));
    total = std::move(sum);
  }
  total.factor = factor;
  return total;
}

// Coefficient k of the result is k1 + blocks * k2. It starts in block k1 of a row, and k2 numbers
// the slots of that block in both rows.
class Blocks {
 public:
  explicit Blocks(const Parameters& parameters)
      : size_(parameters.block()), bits_(std::countr_zero(size_)), row_(parameters.degree() / 2) {}

  size_t count() const { return row_ >> bits_; }
  size_t which(size_t slot) const { return (slot & (row_ - 1)) >> bits_; }
  size_t within(size_t slot) const { return (slot & (size_ - 1)) + (slot >= row_ ? size_ : 0); }
  size_t coefficient(size_t slot) const { return which(slot) + count() * within(slot); }

 private:
  size_t size_;
  int bits_;
  size_t row_;
};

}  // namespace

Packer::Packer(const Evaluator& evaluator) : evaluator_(&evaluator) {
  add_baby_steps(secret_, evaluator, evaluator.packed_secret(), Key::kBaby, Key::kGiant, false);
}

Ciphertext Packer::pack(const Samples& samples) const {
  const Context& context = evaluator_->context();
  const size_t degree = context.ring.degree(), n = context.parameters.sample_degree();
  const size_t count = std::min(samples.bodies.size(), degree);
  const u64 q = all_primes()[kSamplePrime];
  require_residues(samples.masks, std::max(samples.masks.size() / n * n, n), q);
  require_residues(samples.bodies, count, q);
  require_residues(samples.places, count, samples.masks.size());

  // Each mask follows its own negation, so that a product's terms lie in one run.
  std::vector<std::uint32_t> runs(2 * samples.masks.size());
  for (size_t i = 0; i < samples.masks.size(); ++i) {
    const u64 residue = switch_modulus(samples.masks[i], q, kPlainModulus);
    runs[i + i / n * n] = static_cast<std::uint32_t>(context.plain_modulus().negate(residue));
    runs[i + i / n * n + n] = static_cast<std::uint32_t>(residue);
  }
  // A slot without a sample gets some mask and no body.
  const Blocks blocks(context.parameters);
  std::vector<u64> bodies(degree);
  std::vector<size_t> starts(degree, n);
  for (size_t slot = 0; slot < degree; ++slot) {
    const size_t i = blocks.coefficient(slot);
    if (i >= count) continue;
    bodies[slot] = switch_modulus(samples.bodies[i], q, kPlainModulus);
    starts[slot] = samples.places[i] + samples.places[i] / n * n + n;
  }

  Ciphertext x = transform(*evaluator_, secret_, Key::kGiant, n, 1, [&](size_t to, size_t from) {
    return u64{runs[starts[to] - (from & (n - 1))]};
  });
  evaluator_->add_plain(x, context.encode([&](size_t slot) { return bodies[slot]; }, 1));
  evaluator_->rescale(x, kTopPrimes - 1);
  return x;
}

Coefficients to_coefficients(const Evaluator& evaluator, Ciphertext x) {
  const Context& context = evaluator.context();
  const Blocks blocks(context.parameters);
  const size_t block = context.parameters.block();

  // The first stage leaves each result one block early, so that it only rotates one way.
  std::vector<BabyStep> babies;
  add_baby_steps(babies, evaluator, evaluator.move(x, Key::kFlip), Key::kBaby, Key::kGiant, true);
  add_baby_steps(babies, evaluator, std::move(x), Key::kBaby, Key::kGiant, false);
  Ciphertext half =
      transform(evaluator, babies, Key::kGiant, 2 * block, 1, [&](size_t to, size_t from) {
        if (blocks.which(to + block) != blocks.which(from)) return u64{0};
        return context.monomial(to, blocks.count() * blocks.within(from));
      });

  // A factor of -Q makes the phase m / t turns, on this modulus and any that it is switched to.
  const u64 factor =
      context.plain_modulus().negate(context.ring.product(first_primes(half.primes), kPlainPrime));
  babies.clear();
  add_baby_steps(babies, evaluator, std::move(half), Key::kWideBaby, Key::kWideGiant, false);
  Ciphertext whole = transform(
      evaluator, babies, Key::kWideGiant, context.ring.degree() / 2, factor,
      [&](size_t to, size_t from) { return context.monomial(to, blocks.which(from + block)); });
  evaluator.rescale(whole, 1);
  return {context.ring, whole.polys, 0};
}

}  // namespace fheformer::bfv
