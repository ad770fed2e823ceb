#include "ring/bit_packing.hpp"

#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>

namespace fheformer {
namespace {

// The degree is a multiple of 64, so every limb fills whole words.
std::vector<size_t> limb_starts(const Ring& ring, const Primes& primes) {
  std::vector<size_t> starts{0};
  for (const size_t prime : primes) {
    starts.push_back(starts.back() + ring.degree() / 8 * ring.modulus(prime).bits);
  }
  return starts;
}

}  // namespace

void require_size(ConstBytes bytes, size_t expected) {
  if (bytes.size() == expected) return;
  throw std::invalid_argument("expected " + std::to_string(expected) + " bytes, found " +
                              std::to_string(bytes.size()));
}

size_t packed_size(const Primes& primes, const std::vector<u64>& values, size_t degree) {
  size_t bits = 0;
  for (const size_t prime : primes) bits += std::bit_width(values[prime]);
  return degree / 8 * bits;
}

Bytes pack(const Ring& ring, const Poly& poly, const Primes& primes, Bytes bytes) {
  const std::vector<size_t> starts = limb_starts(ring, primes);
  if (bytes.size() < starts.back()) throw std::logic_error("no room for a packed polynomial");
  ring.threads().for_each(primes.size(), [&](size_t i) {
    const int bits = ring.modulus(primes[i]).bits;
    std::uint8_t* out = bytes.data() + starts[i];
    u128 pending = 0;
    int filled = 0;
    for (const u64 residue : std::span(poly[primes[i]], ring.degree())) {
      pending |= u128{residue} << filled;
      filled += bits;
      if (filled < 64) continue;
      const auto word = static_cast<u64>(pending);
      std::memcpy(out, &word, sizeof word);
      out += sizeof word;
      pending >>= 64;
      filled -= 64;
    }
  });
  return bytes.subspan(starts.back());
}

ConstBytes unpack(const Ring& ring, Poly& poly, const Primes& primes, ConstBytes bytes) {
  const std::vector<size_t> starts = limb_starts(ring, primes);
  if (bytes.size() < starts.back()) throw std::invalid_argument("a polynomial is cut short");
  poly = ring.allocate(primes);
  ring.threads().for_each(primes.size(), [&](size_t i) {
    const Modulus q = ring.modulus(primes[i]);
    const std::uint8_t* in = bytes.data() + starts[i];
    u128 pending = 0;
    int filled = 0;
    for (u64& residue : std::span(poly[primes[i]], ring.degree())) {
      if (filled < q.bits) {
        u64 word = 0;
        std::memcpy(&word, in, sizeof word);
        in += sizeof word;
        pending |= u128{word} << filled;
        filled += 64;
      }
      residue = static_cast<u64>(pending) & ((u64{1} << q.bits) - 1);
      if (residue >= q.value) throw std::invalid_argument("a residue is not below its prime");
      pending >>= q.bits;
      filled -= q.bits;
    }
  });
  return bytes.subspan(starts.back());
}

}  // namespace fheformer
