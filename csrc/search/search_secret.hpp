// A client's secret for a search: its keys for expansion, its queries, and reading responses.
#pragma once

#include "search/small_ring.hpp"

namespace fheformer::search {

class SearchSecret {
 public:
  explicit SearchSecret(const SmallRing& small);
  SearchSecret(const SmallRing& small, std::vector<i64> coefficients);

  const SmallRing& small_ring() const { return *small_; }

  // `out` takes one key for each level.
  void write_keys(Bytes out) const;
  // `message` has the first coefficients, and the rest are zero.
  void encrypt(std::span<const i64> message, Bytes out) const;
  // Returns each response's coefficients, with their noise, as signed 24-bit numbers.
  std::vector<std::int32_t> decrypt(ConstBytes responses) const;

 private:
  const SmallRing* small_;
  Secret secret_;
};

}  // namespace fheformer::search
