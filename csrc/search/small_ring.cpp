#include "search/small_ring.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "ring/primes.hpp"

namespace fheformer::search {
namespace {

constexpr size_t kLargestDegree = 1 << 17;

std::vector<u64> checked_primes(size_t degree, u64 prime) {
  if (!std::has_single_bit(degree) || degree < kChunk || degree > kLargestDegree)
    throw std::invalid_argument("a search ring's degree is a power of two from 2^9 to 2^17");
  const auto bits = static_cast<int>(std::bit_width(prime));
  if (bits <= SmallRing::kResponseBits || bits > kMaxPrimeBits || !is_prime(prime) ||
      prime % (2 * degree) != 1) {
    throw std::invalid_argument("a search ring's prime has 25 to 50 bits, and an NTT");
  }
  return {prime, next_ntt_prime(kMaxPrimeBits, degree, {prime})};
}

}  // namespace

SmallRing::SmallRing(size_t degree, u64 prime, bool is_toy, const KernelSet& kernels,
                     size_t threads)
    : primes(checked_primes(degree, prime)),
      insecure(is_toy),
      ring(degree, primes, kernels, threads) {}

Pair SmallRing::read_query(ConstBytes in) const {
  require_size(in, query_bytes());
  Pair x = allocate();
  UniformPoly(read_seed(in), 0).fill(x[1][0], 0, degree(), 0, modulus());
  unpack(ring, x[0], {0}, in.subspan(sizeof(Seed)));
  return x;
}

Pair SmallRing::read_output(ConstBytes in, size_t kept) const {
  const size_t width = (modulus().bits + 7) / 8, count = in.size() / width;
  const size_t counts[] = {kept, count - std::min(kept, count)};
  Pair x = allocate();
  for (size_t half = 0; half < 2; ++half) {
    if (in.size() % width != 0 || !std::has_single_bit(counts[half]) || counts[half] > degree())
      throw std::invalid_argument("a model's output has the wrong size");
  }
  for (size_t half = 0; half < 2; ++half) {
    u64* limb = x[half][0];
    std::fill_n(limb, degree(), 0);
    for (size_t k = 0; k < degree(); k += degree() / counts[half], in = in.subspan(width)) {
      std::memcpy(limb + k, in.data(), width);
      if (limb[k] >= modulus().value)
        throw std::invalid_argument("a residue is not below its prime");
    }
    ring.ntt(0).forward(limb, limb);
  }
  return x;
}

void SmallRing::write_response(Pair& x, Bytes out) const {
  const double factor = modulus().reciprocal * (1 << kResponseBits);
  std::uint8_t* next = out.data();
  for (Poly& half : x) {
    ring.ntt(0).inverse(half[0], half[0]);
    for (size_t k = 0; k < degree(); ++k, next += kResponseBits / 8) {
      const double doubled = 2 * factor * static_cast<double>(static_cast<i64>(half[0][k]));
      const i64 rounded = (static_cast<i64>(doubled) + 1) / 2;
      std::memcpy(next, &rounded, kResponseBits / 8);
    }
  }
}

}  // namespace fheformer::search
