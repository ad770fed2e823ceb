// Every kernel set against plain 128-bit arithmetic, on random and on extreme residues.
#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "ring/ntt.hpp"
#include "ring/primes.hpp"
#include "tests/check.hpp"

namespace fheformer::test {
namespace {

using Words = std::vector<u64>;

constexpr int kPrimeBits[] = {28, 40, 43, 46, 47, 48, 49, 50};
enum class Fill : std::uint8_t { kRandom, kLargest, kExtremes };
constexpr Fill kFills[] = {Fill::kRandom, Fill::kLargest, Fill::kExtremes};

Modulus prime_of(int bits) { return Modulus(next_ntt_prime(bits, size_t{1} << 17, {})); }

Words residues(size_t n, u64 bound, Fill fill, std::mt19937_64& random) {
  Words words(n, bound - 1);
  for (u64& word : words) {
    if (fill == Fill::kRandom) word = random() % bound;
    if (fill == Fill::kExtremes) word *= random() % 2;
  }
  return words;
}

u64 horner(const Words& coefficients, u64 point, const Modulus& q) {
  u64 value = 0;
  for (size_t i = coefficients.size(); i-- > 0;)
    value = q.add(q.multiply(value, point), coefficients[i]);
  return value;
}

std::vector<const u64*> pointers(const std::vector<Words>& vectors) {
  std::vector<const u64*> all(vectors.size());
  std::ranges::transform(vectors, all.begin(), [](const Words& words) { return words.data(); });
  return all;
}

void check_ntt(const Modulus& q, size_t n, std::mt19937_64& random) {
  const u64 root = negacyclic_root(q, n), factor = random() % q.value;
  const Ntt portable(portable_kernels(), q, n, root);
  for (const KernelSet* kernels : kernels_under_test()) {
    const Ntt ntt(*kernels, q, n, root);
    for (const Fill fill : kFills) {
      const Words input = residues(n, q.value, fill, random);
      Words output(n), expected(n);
      ntt.forward(output.data(), input.data());
      for (const size_t p : {size_t{0}, n - 1, static_cast<size_t>(random() % n)}) {
        const u64 point = q.power(root, 2 * reverse_bits(p, std::countr_zero(n)) + 1);
        CHECK(output[p] == horner(input, point, q), kernels->name, q.bits, n);
      }
      portable.forward(expected.data(), input.data());
      CHECK(output == expected, kernels->name, q.bits, n);
      ntt.inverse(output.data(), output.data());
      CHECK(output == input, kernels->name, q.bits, n);

      ntt.inverse(output.data(), input.data(), factor);
      ntt.forward(output.data(), output.data());
      std::ranges::transform(input, expected.begin(), [&](u64 x) { return q.multiply(x, factor); });
      CHECK(output == expected, kernels->name, q.bits, n);
      if (n < 256) continue;

      // NTT(factor * input) + factor * input, in one fused call.
      Words operand(n), scalars(kVectorStep, factor), sum(n);
      kernels->to_operands(operand.data(), input.data(), n, kVectorStep);
      kernels->to_operands(scalars.data(), scalars.data(), kVectorStep, kVectorStep);
      const u64* vector = operand.data();
      const SumTarget target{output.data(), scalars.data(), &q};
      kernels->sum_each(&target, 1, {&vector, nullptr, 1, q.bits}, n);
      ntt.forward_sums(output.data(), {input.data(), factor});
      portable.forward(sum.data(), expected.data());
      std::ranges::transform(sum, expected, sum.begin(), [&](u64 a, u64 b) { return q.add(a, b); });
      CHECK(output == sum, kernels->name, q.bits, n);
    }
  }
}

TEST(ntt_evaluates_at_the_roots_and_inverts) {
  std::mt19937_64 random(1);
  for (const int bits : kPrimeBits) {
    for (size_t n = 2; n <= 8192; n *= 2) check_ntt(prime_of(bits), n, random);
  }
  // The lazy ranges are tightest at the largest sizes.
  for (const int bits : {46, 48, 50}) {
    for (const int log_size : {16, 17}) check_ntt(prime_of(bits), size_t{1} << log_size, random);
  }
}

void check_sums(const Modulus& q, size_t count, int vector_bits, Fill fill,
                std::mt19937_64& random) {
  constexpr size_t n = 2 * kVectorStep;
  std::vector<Words> left, right, wide;
  for (size_t i = 0; i < count; ++i) {
    left.push_back(residues(n, q.value, fill, random));
    right.push_back(residues(n, q.value, fill, random));
    wide.push_back(residues(n, u64{1} << vector_bits, fill, random));
  }
  const Words scalars = residues((count / kVectorStep + 1) * kVectorStep, q.value, fill, random);
  Words dot(n), combined(n);
  for (size_t i = 0; i < count; ++i) {
    for (size_t x = 0; x < n; ++x) {
      dot[x] = q.add(dot[x], q.multiply(left[i][x], right[i][x]));
      combined[x] = q.add(combined[x], q.multiply(scalars[i], wide[i][x]));
    }
  }

  for (const KernelSet* kernels : kernels_under_test()) {
    Words out(n, 1), scalar_operands(scalars.size());
    kernels->dot(out.data(), {pointers(left).data(), pointers(right).data(), count}, n, q);
    CHECK(out == dot, kernels->name, q.bits, count);
    kernels->combine(out.data(), {pointers(wide).data(), scalars.data(), count, vector_bits}, n, q);
    CHECK(out == combined, kernels->name, q.bits, count, vector_bits);

    std::vector<Words> operands = wide;
    for (Words& words : operands) kernels->to_operands(words.data(), words.data(), n, kVectorStep);
    kernels->to_operands(scalar_operands.data(), scalars.data(), scalars.size(), kVectorStep);
    for (const size_t rows : {1, 3, 37}) {
      std::vector<Words> outs(rows, Words(n, 1));
      std::vector<SumTarget> targets(rows, {nullptr, scalar_operands.data(), &q});
      for (size_t offset = 0; offset < n; offset += kVectorStep) {
        for (size_t row = 0; row < rows; ++row) targets[row].out = outs[row].data() + offset;
        kernels->combine_each(targets.data(), rows,
                              {pointers(operands).data(), nullptr, count, vector_bits, offset},
                              kVectorStep);
      }
      CHECK(std::ranges::count(outs, combined) == std::ssize(outs), kernels->name, q.bits, count,
            vector_bits, rows);
    }
  }
}

TEST(sums_of_products_are_exact_at_any_length) {
  std::mt19937_64 random(2);
  for (const int bits : kPrimeBits) {
    for (const Fill fill : kFills) {
      for (const size_t count : {0, 1, 2, 5, 6, 12, 13, 15, 16, 17, 64, 300}) {
        for (const int vector_bits : {bits, 50})
          check_sums(prime_of(bits), count, vector_bits, fill, random);
      }
    }
    check_sums(prime_of(bits), 4200, bits, Fill::kLargest, random);
  }
}

void check_key_products(const Modulus& q, size_t count, Fill fill, std::mt19937_64& random) {
  constexpr size_t n = 2 * kVectorStep;
  const auto draw = [&](size_t vectors) {
    std::vector<Words> drawn(vectors);
    for (Words& words : drawn) words = residues(n, q.value, fill, random);
    return drawn;
  };
  const std::vector<Words> digits = draw(count), keys[] = {draw(count), draw(count)};
  const std::vector<Words> addend = draw(1), before = draw(2);
  const u64 factor = addend[0][0];
  // Position x comes from x xor 45, which keeps aligned pairs, fours and eights together.
  alignas(64) u64 patterns[8][8]{};
  std::uint32_t firsts[n / 8];
  for (size_t x = 0; x < n; ++x) {
    firsts[x / 8] = static_cast<std::uint32_t>(x / 8 * 8 ^ 45);
    patterns[45 % 8][x % 8] = (x ^ 45) % 8;
  }
  std::vector<Words> sums(2, Words(n)), added = before;
  for (size_t half = 0; half < 2; ++half) {
    for (size_t x = 0; x < n; ++x) {
      u64& sum = sums[half][x];
      if (half == 0) sum = q.multiply(addend[0][x ^ 45], factor);
      for (size_t i = 0; i < count; ++i)
        sum = q.add(sum, q.multiply(digits[i][x ^ 45], keys[half][i][x ^ 45]));
      added[half][x] = q.add(added[half][x], sum);
    }
  }

  const std::vector<const u64*> left = pointers(digits),
                                right[] = {pointers(keys[0]), pointers(keys[1])};
  const KeyTerms terms{
      left.data(), {right[0].data(), right[1].data()}, count, {addend[0].data(), nullptr}, factor};
  for (const KernelSet* kernels : kernels_under_test()) {
    const auto written = [&](KeyTarget::Form form) {
      std::vector<Words> out = before;
      kernels->key_products({{out[0].data(), out[1].data()}, form}, terms, {firsts, patterns}, n,
                            q);
      return out;
    };
    std::vector<Words> operands = sums;
    for (Words& words : operands) kernels->to_operands(words.data(), words.data(), n, kVectorStep);
    CHECK(written(KeyTarget::Form::kResidues) == sums, kernels->name, q.bits, count);
    CHECK(written(KeyTarget::Form::kAdded) == added, kernels->name, q.bits, count);
    CHECK(written(KeyTarget::Form::kOperands) == operands, kernels->name, q.bits, count);
  }
}

TEST(key_products_are_exact_and_permuted_in_every_form) {
  std::mt19937_64 random(5);
  for (const int bits : kPrimeBits) {
    for (const Fill fill : kFills) {
      for (const size_t count : {0, 1, 2, 3, 7, 14, 15, 16, 31})
        check_key_products(prime_of(bits), count, fill, random);
    }
  }
}

TEST(sums_and_differences_are_reduced) {
  std::mt19937_64 random(3);
  const Modulus q = prime_of(50);
  for (const KernelSet* kernels : kernels_under_test()) {
    for (const Fill fill : kFills) {
      const Words a = residues(64, q.value, fill, random), b = residues(64, q.value, fill, random);
      Words sum(64), difference(64);
      kernels->add(sum.data(), a.data(), b.data(), 64, q);
      kernels->subtract(difference.data(), a.data(), b.data(), 64, q);
      for (size_t x = 0; x < 64; ++x) {
        CHECK(sum[x] == (a[x] + b[x]) % q.value, kernels->name);
        CHECK(difference[x] == (a[x] + q.value - b[x]) % q.value, kernels->name);
      }
    }
  }
}

TEST(rounded_sums_round_alike) {
  std::mt19937_64 random(4);
  const Modulus q = prime_of(48);
  const std::vector<double> weights(7, q.reciprocal);
  std::vector<Words> vectors(weights.size());
  for (Words& words : vectors) words = residues(256, q.value, Fill::kRandom, random);
  Words expected(256);
  for (size_t x = 0; x < expected.size(); ++x) {
    u64 total = q.value / 2;
    for (const Words& words : vectors) total += words[x];
    expected[x] = total / q.value;
  }
  for (const KernelSet* kernels : kernels_under_test()) {
    std::vector<Words> operands = vectors;
    for (Words& words : operands)
      kernels->to_operands(words.data(), words.data(), 256, kVectorStep);
    Words out(256), wanted(256);
    kernels->rounded_sum(out.data(), pointers(operands).data(), weights.data(), weights.size(),
                         256);
    kernels->to_operands(wanted.data(), expected.data(), 256, kVectorStep);
    CHECK(out == wanted, kernels->name);
  }
}

TEST(an_unknown_kernel_set_is_refused) {
  CHECK(rejects([] { select_kernels("mmx"); }));
  CHECK(&select_kernels("portable") == &portable_kernels());
}

}  // namespace
}  // namespace fheformer::test
