#include "bfv/keys.hpp"

#include <algorithm>
#include <stdexcept>

#include "ring/primes.hpp"
#include "ring/random.hpp"

namespace fheformer::bfv {
namespace {

// Both rows of slots repeat the samples' secret.
Poly packed_secret(const SampleKey& samples) {
  const Context& context = samples.context();
  const size_t degree = context.parameters.sample_degree(), stride = context.ring.degree() / degree;
  const auto value = [&](size_t slot) {
    return context.plain_modulus().reduce(samples.secret().coefficients()[slot % degree * stride]);
  };
  std::vector<i64> plaintext = context.encode(value, 1);
  Poly phase = context.phase(plaintext, kTopPrimes);
  wipe(plaintext.data(), plaintext.size() * sizeof(i64));
  return phase;
}

SwitchingKey make_key(Key key, const SampleKey& samples, const Secret& secret) {
  const Context& context = samples.context();
  const Ring& ring = context.ring;
  const Gadget shape = gadget(key);
  if (key == Key::kRelinearize)
    return make_switching_key(ring, secret.squared(shape.primes()), secret, shape);
  if (key == Key::kPacking) return make_switching_key(ring, packed_secret(samples), secret, shape);
  if (key < Key::kPacking) {
    const u64 inverse = inverse_galois(context.parameters.galois(key), ring.degree());
    return make_switching_key(ring, secret.residues(), secret.conjugated(inverse, shape.primes()),
                              shape);
  }
  const Modulus& q = ring.modulus(kSamplePrime);
  const u64 *limb = secret.residues()[kSamplePrime],
            weight = q.power(4, static_cast<u64>(key) - static_cast<u64>(Key::kToSamples));
  Poly scaled = ring.allocate({kSamplePrime});
  ring.kernels().combine(scaled[kSamplePrime], {&limb, &weight, 1, q.bits}, ring.degree(), q);
  return make_switching_key(ring, scaled, samples.secret(), shape);
}

}  // namespace

SampleKey::SampleKey(const Context& context)
    : context_(&context),
      secret_(Secret::generate_in_subring(context.ring, context.parameters.sample_degree(),
                                          {kSamplePrime}, context.parameters.insecure())) {}

SampleKey::SampleKey(const Context& context, std::vector<i64> coefficients)
    : context_(&context),
      secret_(context.ring, SecretKind::kDense, std::move(coefficients), {kSamplePrime},
              context.parameters.insecure()) {
  if (secret_.subring_degree() > context.parameters.sample_degree())
    throw std::invalid_argument("the secret is not in the samples' ring");
}

Coefficients SampleKey::encrypt(std::span<const u64> phases) const {
  const Ring& ring = context_->ring;
  const Modulus& q = ring.modulus(kSamplePrime);
  require_residues(phases, ring.degree(), q.value);
  const UniformPoly mask(SecretRandom().seed(), 0);
  Pair polys{secret_.sample(mask, {kSamplePrime}), ring.allocate({kSamplePrime})};
  mask.fill(polys[1][kSamplePrime], 0, ring.degree(), kSamplePrime, q);
  Coefficients x(ring, polys, kSamplePrime);
  ring.kernels().add(x.polys[0].data(), x.polys[0].data(), phases.data(), ring.degree(), q);
  return x;
}

std::vector<u64> SampleKey::decrypt(const Coefficients& x) const {
  const Ring& ring = context_->ring;
  const Modulus& q = ring.modulus(kSamplePrime);
  for (const auto& poly : x.polys) require_residues(poly, ring.degree(), q.value);
  Pair polys = x.transformed(ring, kSamplePrime);
  u64* product = polys[1][kSamplePrime];
  const u64* residues = secret_.residues()[kSamplePrime];
  ring.kernels().dot(product, {&product, &residues, 1}, ring.degree(), q);
  ring.kernels().add(product, product, polys[0][kSamplePrime], ring.degree(), q);
  ring.ntt(kSamplePrime).inverse(product, product);
  return {product, product + ring.degree()};
}

Secret make_ring_secret(const Context& context) {
  return Secret::generate(context.ring, first_primes(kPlainPrime), context.parameters.insecure());
}

Keys::Keys(const SampleKey& samples, const Secret& ring_secret)
    : degree_(samples.context().ring.degree()) {
  for (size_t key = 0; key < kKeys; ++key) {
    keys_.push_back(make_key(static_cast<Key>(key), samples, ring_secret));
    keys_.back().galois = samples.context().parameters.galois(static_cast<Key>(key));
  }
}

Keys::Keys(const Context& context, ConstBytes in) : degree_(context.ring.degree()) {
  require_size(in, context.parameters.key_bytes());
  for (size_t key = 0; key < kKeys; ++key) {
    keys_.push_back(read_key(context.ring, gadget(static_cast<Key>(key)), in));
    keys_.back().galois = context.parameters.galois(static_cast<Key>(key));
  }
}

void Keys::write(const Context& context, Bytes out) const {
  if (context.ring.degree() != degree_) throw std::invalid_argument("the keys have another ring");
  for (const SwitchingKey& key : keys_) out = write_key(context.ring, key, out);
}

}  // namespace fheformer::bfv
