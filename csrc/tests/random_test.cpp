// The ciphers against their published vectors, and the distributions from both sides.
#include "ring/random.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ring/primes.hpp"
#include "ring/uniform.hpp"
#include "tests/check.hpp"

namespace fheformer::test {
namespace {

TEST(chacha20_matches_rfc_8439) {  // section 2.3.2
  const ChaChaWords state{0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, 0x03020100, 0x07060504,
                          0x0b0a0908, 0x0f0e0d0c, 0x13121110, 0x17161514, 0x1b1a1918, 0x1f1e1d1c,
                          0x00000001, 0x09000000, 0x4a000000, 0x00000000};
  const ChaChaWords block{0xe4e7f110, 0x15593bd1, 0x1fdd0f50, 0xc47120a3, 0xc7f4d1c7, 0x0368c033,
                          0x9aaa2204, 0x4e6cd4c3, 0x466482d2, 0x09aa9f07, 0x05d7c214, 0xa2028bd9,
                          0xd19c12b5, 0xb94e16de, 0xe883d0cb, 0x4e3c50a2};
  CHECK(chacha20_block(state) == block);
}

TEST(aes_matches_fips_197_in_every_version) {  // appendix C.1
  Seed seed;
  std::iota(seed.begin(), seed.end(), 0);
  const u64 plain[2] = {0x7766554433221100, 0xffeeddccbbaa9988};
  const u64 cipher[2] = {0x30047b6ad8e0c469, 0x5ac5b47080b7cdd8};
  u64 block[2];
  aes_block(AesKey(seed), plain, block);
  CHECK(std::ranges::equal(block, cipher));

  for (const u64 prime : {(u64{1} << 49) + 1, (u64{1} << 50) - 27}) {
    const Modulus q(prime);
    std::vector<u64> expected(64), out(64);
    const bool excess =
        counter_mode_portable(expected.data(), 64, AesKey(seed), plain[0], plain[1], q, {});
    CHECK(expected[1] == cipher[1] % (u64{1} << 50));
    CHECK(excess == (std::ranges::max(expected) >= prime));
    for (const CounterMode mode : available_counter_modes()) {
      CHECK(mode(out.data(), 64, AesKey(seed), plain[0], plain[1], q, {}) == excess);
      CHECK(out == expected);
    }
  }
}

TEST(uniform_residues_are_unbiased_and_addressable) {
  const Modulus q((u64{3} << 30) + 1);  // a quarter of the draws are rejected
  constexpr size_t n = 1 << 16;
  const UniformPoly poly(Seed{7}, 0);
  std::vector<u64> all(n), part(64);
  poly.fill(all.data(), 0, n, 0, q);
  CHECK(std::ranges::max(all) < q.value);
  const auto lowest_third = std::ranges::count_if(all, [&](u64 x) { return x < q.value / 3; });
  CHECK(std::abs(static_cast<double>(lowest_third) / n - 1.0 / 3) < 0.01, lowest_third);

  poly.fill(part.data(), 4096, 64, 0, q);
  CHECK(std::equal(part.begin(), part.end(), all.begin() + 4096));
  poly.fill(part.data(), 0, 64, 1, q);
  CHECK(!std::equal(part.begin(), part.end(), all.begin()));
  UniformPoly(Seed{7}, 1).fill(part.data(), 0, 64, 0, q);
  CHECK(!std::equal(part.begin(), part.end(), all.begin()));
}

TEST(secrets_have_their_distributions) {
  constexpr size_t n = 1 << 17;
  SecretRandom random;
  const std::vector<i64> dense = random.ternary(n), sparse = random.sparse_ternary(n, 32);
  for (const i64 value : {-1, 0, 1}) {
    CHECK(std::abs(static_cast<double>(std::ranges::count(dense, value)) / n - 1.0 / 3) < 0.01);
  }
  CHECK(std::ranges::count(sparse, 1) + std::ranges::count(sparse, -1) == 32);
  CHECK(SecretRandom().seed() != SecretRandom().seed());
}

}  // namespace
}  // namespace fheformer::test
