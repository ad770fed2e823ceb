// The look-up tables' evaluation keys, and the two secrets that they join.
#pragma once

#include "bfv/context.hpp"
#include "bfv/samples.hpp"

namespace fheformer::bfv {

// The secret of the samples, in the subring of their degree.
class SampleKey {
 public:
  explicit SampleKey(const Context& context);
  SampleKey(const Context& context, std::vector<i64> coefficients);

  const Context& context() const { return *context_; }
  const Secret& secret() const { return secret_; }

  // Both have one residue of the samples' prime for each coefficient. Neither rounds noise away.
  Coefficients encrypt(std::span<const u64> phases) const;
  std::vector<u64> decrypt(const Coefficients& x) const;

 private:
  const Context* context_;
  Secret secret_;
};

// The secret under which a table's polynomial runs. It may be forgotten once the keys are made.
Secret make_ring_secret(const Context& context);

class Keys {
 public:
  Keys(const SampleKey& samples, const Secret& ring_secret);
  // Throws unless the bytes are whole keys.
  Keys(const Context& context, ConstBytes in);

  size_t degree() const { return degree_; }
  const SwitchingKey& get(Key key, size_t digit = 0) const {
    return keys_[static_cast<size_t>(key) + digit];
  }
  void write(const Context& context, Bytes out) const;

 private:
  size_t degree_;
  std::vector<SwitchingKey> keys_;
};

}  // namespace fheformer::bfv
