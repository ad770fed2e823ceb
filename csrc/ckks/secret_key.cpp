#include "ckks/secret_key.hpp"

#include <bit>
#include <stdexcept>

#include "ring/primes.hpp"
#include "ring/random.hpp"
#include "tfhe/decision.hpp"

namespace fheformer {
namespace {

Primes every_prime(const Parameters& parameters) {
  return parameters.primes(parameters.full()) + parameters.specials(parameters.special().size());
}

Primes response_primes(const Parameters& parameters) {
  return parameters.primes(kLowest) + parameters.specials(1);
}

// The secrets of the look-up tables, which are forgotten when the keys are made.
struct TableSecrets {
  explicit TableSecrets(const Context& context)
      : samples(context.tables()),
        own(bfv::make_ring_secret(context.tables())),
        spread(own.spread(context.ring, response_primes(context.parameters))) {}

  bfv::SampleKey samples;
  Secret own, spread;
};

// Of a secret from a subring. It is only ever a key's message here, so no limit applies to it.
Poly spread_residues(const Ring& ring, const tfhe::Bits& bits, const Primes& primes) {
  std::vector<i64> spread(ring.degree());
  for (size_t k = 0; k < bits.values().size(); ++k)
    spread[k * (ring.degree() / bits.values().size())] = bits.values()[k];
  const tfhe::Bits wiped(std::move(spread));
  Poly residues = ring.allocate(primes);
  for (const size_t prime : primes)
    ring.to_residues(residues[prime], wiped.values().data(), ring.degree(), 1, prime);
  return residues;
}

}  // namespace

SecretKey::SecretKey(const Context& context)
    : context_(&context),
      secret_(Secret::generate(context.ring, every_prime(context.parameters),
                               context.parameters.insecure())),
      response_(Secret::generate_in_subring(
          context.ring, context.parameters.recipe().response_degree,
          response_primes(context.parameters), context.parameters.insecure())),
      tfhe_(std::in_place, context.tfhe()) {}

SecretKey::SecretKey(const Context& context, std::vector<i64> coefficients,
                     std::vector<i64> response_coefficients, std::vector<i64> tfhe_bits)
    : context_(&context),
      secret_(context.ring, SecretKind::kDense, std::move(coefficients),
              every_prime(context.parameters), context.parameters.insecure()),
      response_(context.ring, SecretKind::kDense, std::move(response_coefficients),
                response_primes(context.parameters), context.parameters.insecure()) {
  if (!tfhe_bits.empty()) tfhe_.emplace(context.tfhe(), tfhe::Bits(std::move(tfhe_bits)));
}

const tfhe::Secret& SecretKey::tfhe() const {
  if (!tfhe_) throw std::invalid_argument("the secret key has no part for TFHE");
  return *tfhe_;
}

Ciphertext SecretKey::encrypt(const Slots& values, size_t level) const {
  const Parameters& parameters = context_->parameters;
  if (level > parameters.levels())
    throw std::invalid_argument("the level is above the chain's top");
  const double scale = parameters.scale(level);
  return encrypt(context_->encoder.encode(values, scale), parameters.at_level(level), scale);
}

Ciphertext SecretKey::encrypt_packet(std::span<const double> values,
                                     std::span<const double> bounds) const {
  return encrypt(encode_packet(context_->parameters, values, bounds), kLowest, 1);
}

Ciphertext SecretKey::encrypt(const Plaintext& plain, Basis basis, double scale) const {
  const Ring& ring = context_->ring;
  const size_t degree = ring.degree();
  const Primes primes = context_->parameters.primes(basis);
  const Seed seed = SecretRandom().seed();
  const UniformPoly mask(seed, 0);

  Pair polys{secret_.sample(mask, primes), ring.allocate(primes)};
  ring.for_each_prime(primes, [&](size_t prime) {
    const Modulus& q = ring.modulus(prime);
    const Limb runs = ring.limb(), message = ring.limb();
    plain.to_runs(runs.get(), ring, prime);
    expand_runs(message.get(), runs.get(), degree / plain.coefficients.size(), 0, degree);
    ring.kernels().add(polys[0][prime], polys[0][prime], message.get(), degree, q);
    mask.fill(polys[1][prime], 0, degree, prime, q);
  });
  return {std::move(polys), basis, scale, seed};
}

Poly SecretKey::phase(const Secret& secret, const Ciphertext& ciphertext,
                      const Primes& primes) const {
  const Ring& ring = context_->ring;
  Poly message = ring.allocate(primes);
  ring.for_each_prime(primes, [&](size_t prime) {
    const Modulus& q = ring.modulus(prime);
    const u64 *mask = ciphertext.polys[1][prime], *residues = secret.residues()[prime];
    ring.kernels().dot(message[prime], {&mask, &residues, 1}, ring.degree(), q);
    ring.kernels().add(message[prime], message[prime], ciphertext.polys[0][prime], ring.degree(),
                       q);
    ring.ntt(prime).inverse(message[prime], message[prime]);
  });
  return message;
}

Slots SecretKey::decrypt_shrunk(const Ciphertext& ciphertext, size_t period) const {
  const Poly message = phase(response_, ciphertext, {0});
  const u64 q0 = context_->ring.modulus(0).value;
  std::vector<double> coefficients(2 * period);
  for (size_t k = 0; k < coefficients.size(); ++k) {
    const u64 value = message[0][k * (context_->ring.degree() / coefficients.size())];
    const auto centred = static_cast<i64>(2 * value > q0 ? value - q0 : value);
    coefficients[k] = static_cast<double>(centred) / ciphertext.scale;
  }
  return context_->encoder.decode(coefficients);
}

Slots SecretKey::decrypt(const Ciphertext& ciphertext, size_t period) const {
  const Ring& ring = context_->ring;
  if (!std::has_single_bit(period) || 2 * period > ring.degree() || ciphertext.basis.low < 2) {
    throw std::invalid_argument("decryption needs two primes and a period that divides the slots");
  }
  const Poly message = phase(secret_, ciphertext, {0, 1});
  const Modulus &q0 = ring.modulus(0), &q1 = ring.modulus(1);
  const u64 inverse = q1.invert(q0.value % q1.value);
  const i128 modulus = i128{q0.value} * q1.value;
  std::vector<double> coefficients(2 * period);
  for (size_t k = 0; k < coefficients.size(); ++k) {
    const size_t at = k * (ring.degree() / coefficients.size());
    const u64 difference = q1.reduce(static_cast<i64>(message[1][at] - message[0][at]));
    const i128 value = message[0][at] + i128{q0.value} * q1.multiply(difference, inverse);
    coefficients[k] =
        static_cast<double>(2 * value > modulus ? value - modulus : value) / ciphertext.scale;
  }
  return context_->encoder.decode(coefficients);
}

std::vector<std::uint8_t> SecretKey::make_tfhe_key(KeyId id) const {
  std::vector<std::uint8_t> bytes(key_size(context_->parameters, id, kLowest));
  Bytes out(bytes);
  if (id == kTfheTraceKey) {
    tfhe::TraceKey::write(out, tfhe());
    return bytes;
  }
  std::vector<i64> response(context_->parameters.recipe().response_degree);
  for (size_t k = 0; k < response.size(); ++k)
    response[k] = response_coefficients()[k * (context_->ring.degree() / response.size())];
  tfhe::Decider::write_keys(out, tfhe(), response);
  wipe(response.data(), response.size() * sizeof(i64));
  return bytes;
}

EvaluationKeys SecretKey::make_keys(const KeyPlan& plan,
                                    const std::function<void(size_t)>& progress) const {
  const Parameters& parameters = context_->parameters;
  const Ring& ring = context_->ring;
  // Sparse-secret encapsulation (Bossuat, Troncoso-Pastoriza and Hubaux, ePrint 2022/024). This
  // secret is forgotten when the keys are made.
  const Secret sparse = Secret::generate_sparse(ring, parameters.recipe().sparse_weight,
                                                every_prime(parameters), parameters.insecure());
  std::optional<TableSecrets> made;
  const auto tables = [&]() -> const TableSecrets& {
    return made ? *made : made.emplace(*context_);
  };

  const auto make = [&](KeyId id, const Gadget& gadget) {
    const auto moved_back = [&] {
      return secret_.conjugated(inverse_galois(id.galois, ring.degree()), gadget.primes());
    };
    switch (id.kind) {
      case KeyKind::kRelinearize:
        return make_switching_key(ring, secret_.squared(gadget.primes()), secret_, gadget);
      case KeyKind::kToSparse:
        return make_switching_key(ring, secret_.residues(), sparse, gadget);
      case KeyKind::kFromSparse:
        return make_switching_key(ring, sparse.residues(), moved_back(), gadget);
      case KeyKind::kToResponse:
        return make_switching_key(ring, secret_.residues(), response_, gadget);
      case KeyKind::kToTables:
        return make_switching_key(ring, secret_.residues(), tables().spread, gadget);
      case KeyKind::kFromTables:
        return make_switching_key(ring, tables().spread.residues(), secret_, gadget);
      case KeyKind::kFromTfhe:
        return make_switching_key(ring, spread_residues(ring, tfhe().bits(), gadget.primes()),
                                  secret_, gadget);
      default:
        return make_switching_key(ring, secret_.residues(), moved_back(), gadget);
    }
  };
  EvaluationKeys keys(parameters);
  for (const auto& [id, basis] : plan) {
    if (is_tables_key(id, basis)) {
      keys.insert(bfv::Keys(tables().samples, tables().own));
    } else if (is_tfhe_key(id, basis)) {
      keys.insert(id, make_tfhe_key(id));
    } else {
      keys.insert(id, basis, make(id, key_gadget(parameters, id, basis)));
    }
    if (progress) progress(keys.entries().size());
  }
  return keys;
}

}  // namespace fheformer
