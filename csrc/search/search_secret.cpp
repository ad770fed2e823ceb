#include "search/search_secret.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "ring/primes.hpp"
#include "ring/random.hpp"
#include "search/expansion.hpp"

namespace fheformer::search {

SearchSecret::SearchSecret(const SmallRing& small)
    : SearchSecret(small, SecretRandom().ternary(small.degree())) {}

SearchSecret::SearchSecret(const SmallRing& small, std::vector<i64> coefficients)
    : small_(&small),
      secret_(small.ring, SecretKind::kDense, std::move(coefficients), {0, 1}, small.insecure) {}

void SearchSecret::write_keys(Bytes out) const {
  const Ring& ring = small_->ring;
  for (size_t level = 0; !out.empty(); ++level) {
    const u64 back = inverse_galois(expansion_galois(ring.degree(), level), ring.degree());
    const Secret to = secret_.conjugated(back, {0, 1});
    out =
        write_key(ring, make_switching_key(ring, secret_.residues(), to, SmallRing::gadget()), out);
  }
}

void SearchSecret::encrypt(std::span<const i64> message, Bytes out) const {
  const Ring& ring = small_->ring;
  if (message.size() > ring.degree()) throw std::invalid_argument("a message is too long");
  std::vector<i64> coefficients(ring.degree());
  std::ranges::copy(message, coefficients.begin());
  const Limb residues = ring.limb();
  ring.to_residues(residues.get(), coefficients.data(), ring.degree(), UINT64_MAX, 0);
  const Seed seed = SecretRandom().seed();
  Poly body = secret_.sample(UniformPoly(seed, 0), {0});
  ring.kernels().add(body[0], body[0], residues.get(), ring.degree(), small_->modulus());
  std::ranges::copy(seed, out.begin());
  pack(ring, body, {0}, out.subspan(sizeof(Seed)));
}

std::vector<std::int32_t> SearchSecret::decrypt(ConstBytes responses) const {
  const Ring& ring = small_->ring;
  const size_t degree = ring.degree(), count = responses.size() / small_->response_bytes();
  require_size(responses, count * small_->response_bytes());
  constexpr size_t kWidth = SmallRing::kResponseBits / 8;
  constexpr u64 kHalf = u64{1} << (SmallRing::kResponseBits - 1);
  // The mask times the secret stays under 2^41, so the second prime gives it exactly.
  const Modulus& p = ring.modulus(1);
  std::vector<std::int32_t> phases(count * degree);
  ring.threads().for_each(count, [&](size_t response) {
    const auto read = [&](size_t k) {
      u64 value = 0;
      std::memcpy(&value, &responses[(2 * response * degree + k) * kWidth], kWidth);
      return value;
    };
    const Limb product = ring.limb();
    for (size_t k = 0; k < degree; ++k) product.get()[k] = read(degree + k);
    ring.ntt(1).forward(product.get(), product.get());
    const u64 *left = product.get(), *right = secret_.residues()[1];
    ring.kernels().dot(product.get(), {&left, &right, 1}, degree, p);
    ring.ntt(1).inverse(product.get(), product.get());
    for (size_t k = 0; k < degree; ++k) {
      const u64 sum = read(k) + left[k] - (2 * left[k] > p.value ? p.value : 0);
      phases[response * degree + k] =
          static_cast<std::int32_t>((sum + kHalf) % (2 * kHalf) - kHalf);
    }
    wipe(product.get(), degree * sizeof(u64));
  });
  return phases;
}

}  // namespace fheformer::search
