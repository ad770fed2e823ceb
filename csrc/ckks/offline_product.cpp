#include "ckks/offline_product.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "ring/bit_packing.hpp"
#include "ring/primes.hpp"
#include "ring/random.hpp"

namespace fheformer {
namespace {

constexpr int kPrimeBits = 48;
constexpr size_t kResidueBytes = kPrimeBits / 8;
constexpr size_t kLimbBytes = OfflineProduct::kDegree * kResidueBytes;
constexpr size_t kQ = 0, kP = 1;

// q is the smaller, so that its residues are residues of p too.
std::vector<u64> two_primes() {
  const u64 p = next_ntt_prime(kPrimeBits, OfflineProduct::kDegree, {});
  return {next_ntt_prime(kPrimeBits, OfflineProduct::kDegree, {p}), p};
}

size_t padded(size_t width) { return (width + kVectorStep - 1) / kVectorStep * kVectorStep; }

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

}  // namespace

OfflineProduct::OfflineProduct(Shape shape, const KernelSet& kernels, size_t threads)
    : shape_(shape),
      ring_(kDegree, two_primes(), kernels, threads),
      secret_(Secret::generate(ring_, {kQ, kP}, false)) {
  for (const size_t side : {shape.rows, shape.inputs, shape.outputs})
    require(side >= 1 && side <= kDegree, "each side of a matrix is from 1 to 4096");
}

// The last ciphertext holds zero, and serves as a public key.
OfflineProduct::Blob OfflineProduct::encrypt_weights(std::span<const i64> weights) {
  require(weights.size() == shape_.inputs * shape_.outputs, "the weights have the wrong shape");
  const Modulus& q = ring_.modulus(kQ);
  const size_t width = padded(shape_.outputs);
  weights_.assign((shape_.inputs + 1) * width, 0);
  for (size_t i = 0; i < weights.size(); ++i)
    weights_[i / shape_.outputs * width + i % shape_.outputs] = q.reduce(weights[i]);

  const Seed seed = SecretRandom().seed();
  std::vector<Poly> bodies(shape_.inputs + 1);
  ring_.threads().for_each(bodies.size(), [&](size_t i) {
    bodies[i] = secret_.sample(UniformPoly(seed, i), {kQ, kP});
    const Limb row = ring_.limb();
    std::fill(std::copy_n(&weights_[i * width], width, row.get()), row.get() + kDegree, 0);
    ring_.ntt(kQ).forward(row.get(), row.get());
    const u64* vectors[] = {bodies[i][kQ], row.get()};
    const u64 scalars[] = {1, ring_.product({kP}, kQ)};
    ring_.kernels().combine(bodies[i][kQ], {vectors, scalars, 2, q.bits}, kDegree, q);
  });
  return write(seed, bodies, {kQ, kP});
}

OfflineProduct::Blob OfflineProduct::prepare(ConstBytes encrypted_weights) {
  const Primes both{kQ, kP};
  const auto [theirs, bodies] = read(encrypted_weights, shape_.inputs + 1, both);
  std::vector<Poly> masks;
  masks.reserve(bodies.size());
  for (size_t i = 0; i < bodies.size(); ++i) masks.push_back(expand({theirs, i}, both));
  pad_.resize(shape_.rows * padded(shape_.inputs));
  UniformPoly(SecretRandom().seed(), 0).fill(pad_.data(), 0, pad_.size(), kQ, ring_.modulus(kQ));
  const std::array rows{times_pad(bodies), times_pad(masks)};

  const Seed ours = SecretRandom().seed();
  std::vector<Poly> sent;
  for (size_t index = 0; index < ciphertexts(); ++index) {
    // Without a fresh encryption of zero, the mask would be linear equations for U.
    const Secret blind = Secret::generate(ring_, both, false);
    Pair sum{ring_.allocate(both), blind.sample({theirs, shape_.inputs}, both)};
    for (const size_t prime : both) std::fill_n(sum[0][prime], kDegree, 0);
    add_product(sum[0], bodies.back(), blind.residues(), both);
    for (const size_t prime : both) {
      for (u64& residue : std::span(sum[0][prime], kDegree))
        residue = ring_.modulus(prime).negate(residue);
    }
    const size_t first = index * rows_each();
    for (size_t row = first; row < std::min(first + rows_each(), shape_.rows); ++row) {
      std::vector<i64> monomial(kDegree);
      monomial[(row - first) * shape_.outputs] = 1;
      Poly shift = ring_.allocate(both);
      for (const size_t prime : both)
        ring_.to_residues(shift[prime], monomial.data(), kDegree, 1, prime);
      for (size_t half = 0; half < 2; ++half) add_product(sum[half], rows[half][row], shift, both);
    }
    divide_and_round(ring_, sum, {kQ}, {kP});
    const Poly layer = secret_.sample({ours, index}, {kQ});
    ring_.kernels().add(sum[0][kQ], sum[0][kQ], layer[kQ], kDegree, ring_.modulus(kQ));
    std::ranges::move(sum, std::back_inserter(sent));
  }
  return write(ours, sent, {kQ});
}

OfflineProduct::Blob OfflineProduct::strip(ConstBytes prepared) const {
  auto [seed, polys] = read(prepared, 2 * ciphertexts(), {kQ});
  std::vector<Poly> bodies;
  for (size_t i = 0; i < polys.size(); i += 2) {
    add_product(polys[i], polys[i + 1], secret_.residues(), {kQ});
    bodies.push_back(std::move(polys[i]));
  }
  return write(seed, bodies, {kQ});
}

OfflineProduct::Blob OfflineProduct::mask(std::span<const i64> inputs) {
  require(inputs.size() == shape_.rows * shape_.inputs, "the inputs have the wrong shape");
  require(!pad_.empty(), "each preparation masks one input");
  const Modulus& q = ring_.modulus(kQ);
  Blob masked(inputs.size() * kResidueBytes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const u64 pad = pad_[i / shape_.inputs * padded(shape_.inputs) + i % shape_.inputs];
    const u64 residue = q.add(q.reduce(inputs[i]), q.negate(pad));
    std::memcpy(&masked[i * kResidueBytes], &residue, kResidueBytes);
  }
  wipe(pad_.data(), pad_.size() * sizeof(u64));
  pad_.clear();
  return masked;
}

OfflineProduct::Blob OfflineProduct::multiply(ConstBytes stripped, ConstBytes masked) const {
  require(!weights_.empty(), "this side has no weights");
  require_size(masked, shape_.rows * shape_.inputs * kResidueBytes);
  std::pair<Seed, std::vector<Poly>> product = read(stripped, ciphertexts(), {kQ});
  const Modulus& q = ring_.modulus(kQ);
  const size_t width = padded(shape_.outputs);
  std::vector<const u64*> weights(shape_.inputs);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = &weights_[i * width];

  ring_.threads().for_each(ciphertexts(), [&](size_t index) {
    const size_t first = index * rows_each(), count = std::min(rows_each(), shape_.rows - first);
    std::vector<u64> scalars(count * shape_.inputs), plain(kDegree + kVectorStep);
    for (size_t i = 0; i < scalars.size(); ++i) {
      std::memcpy(&scalars[i], &masked[(first * shape_.inputs + i) * kResidueBytes], kResidueBytes);
      require(scalars[i] < q.value, "a residue is not below its prime");
    }
    // The last columns first, so that a row's padding is overwritten by the row after it.
    for (size_t end = width; end > 0; end -= kVectorStep) {
      for (size_t row = 0, x = end - kVectorStep; row < count; ++row) {
        ring_.kernels().combine(
            &plain[row * shape_.outputs + x],
            {weights.data(), &scalars[row * shape_.inputs], shape_.inputs, q.bits, x}, kVectorStep,
            q);
      }
    }
    u64* body = product.second[index][kQ];
    ring_.ntt(kQ).forward(plain.data(), plain.data());
    ring_.kernels().add(body, body, plain.data(), kDegree, q);
  });
  return write(product.first, product.second, {kQ});
}

OfflineProduct::Matrix OfflineProduct::decrypt(ConstBytes product) const {
  auto [seed, bodies] = read(product, ciphertexts(), {kQ});
  const u64 q = ring_.modulus(kQ).value;
  Matrix result;
  for (size_t index = 0; index < bodies.size(); ++index) {
    add_product(bodies[index], expand({seed, index}, {kQ}), secret_.residues(), {kQ});
    ring_.ntt(kQ).inverse(bodies[index][kQ], bodies[index][kQ]);
    for (const u64 value : std::span(bodies[index][kQ], rows_each() * shape_.outputs))
      result.push_back(static_cast<i64>(2 * value > q ? value - q : value));
  }
  result.resize(shape_.rows * shape_.outputs);
  return result;
}

std::vector<Poly> OfflineProduct::times_pad(std::span<const Poly> polys) const {
  std::vector<Poly> rows(shape_.rows);
  for (Poly& row : rows) row = ring_.allocate({kQ, kP});
  for (const size_t prime : {kQ, kP}) {
    std::vector<const u64*> limbs(shape_.inputs);
    for (size_t i = 0; i < limbs.size(); ++i) limbs[i] = polys[i][prime];
    // A narrow slice of every limb stays in cache for all the rows.
    ring_.threads().for_each(kDegree / kVectorStep, [&](size_t slice) {
      for (size_t row = 0, x = slice * kVectorStep; row < rows.size(); ++row) {
        ring_.kernels().combine(
            rows[row][prime] + x,
            {limbs.data(), &pad_[row * padded(shape_.inputs)], limbs.size(), kPrimeBits, x},
            kVectorStep, ring_.modulus(prime));
      }
    });
  }
  return rows;
}

void OfflineProduct::add_product(Poly& sum, const Poly& a, const Poly& b,
                                 const Primes& primes) const {
  const Limb product = ring_.limb();
  for (const size_t prime : primes) {
    const u64 *left = a[prime], *right = b[prime];
    ring_.kernels().dot(product.get(), {&left, &right, 1}, kDegree, ring_.modulus(prime));
    ring_.kernels().add(sum[prime], sum[prime], product.get(), kDegree, ring_.modulus(prime));
  }
}

Poly OfflineProduct::expand(const UniformPoly& uniform, const Primes& primes) const {
  Poly poly = ring_.allocate(primes);
  for (const size_t prime : primes)
    uniform.fill(poly[prime], 0, kDegree, prime, ring_.modulus(prime));
  return poly;
}

std::pair<Seed, std::vector<Poly>> OfflineProduct::read(ConstBytes in, size_t count,
                                                        const Primes& primes) const {
  require_size(in, sizeof(Seed) + count * primes.size() * kLimbBytes);
  const Seed seed = read_seed(in);
  in = in.subspan(sizeof(Seed));
  std::vector<Poly> polys(count);
  for (Poly& poly : polys) in = unpack(ring_, poly, primes, in);
  return {seed, std::move(polys)};
}

OfflineProduct::Blob OfflineProduct::write(const Seed& seed, std::span<const Poly> polys,
                                           const Primes& primes) const {
  Blob blob(sizeof(Seed) + polys.size() * primes.size() * kLimbBytes);
  std::ranges::copy(seed, blob.begin());
  Bytes out = Bytes(blob).subspan(sizeof(Seed));
  for (const Poly& poly : polys) out = pack(ring_, poly, primes, out);
  return blob;
}

}  // namespace fheformer
