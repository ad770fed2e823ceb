// Evaluation keys: which ones a computation needs, and the set that a server holds.
#pragma once

#include <map>

#include "bfv/keys.hpp"
#include "ckks/context.hpp"
#include "rlwe/route.hpp"

namespace fheformer {

enum class KeyKind : std::uint8_t {
  kRelinearize,
  kAutomorphism,
  kToSparse,    // the only key under the sparse secret: q0 and one special prime
  kFromSparse,  // one digit, since it switches a ciphertext just raised from q0
  kToResponse,  // the only key under the response secret: q0 and one special prime
  kToTables,    // to and from the look-up tables' secret, on the same two primes
  kFromTables,
  kTables,     // no key of this ring, but all of bfv/keys.hpp
  kFromTfhe,   // on the same two primes
  kTfheTrace,  // no keys of this ring either, but those of tfhe/packing.hpp and tfhe/decision.hpp
  kTfheDecision,
};

struct KeyId {
  KeyKind kind;
  u64 galois;
  size_t specials;
  friend auto operator<=>(const KeyId&, const KeyId&) = default;
};

// Each key is trimmed to the largest basis on which it is used.
using KeyPlan = std::map<KeyId, Basis>;

KeyId relinearization_key(const Parameters& parameters, Basis basis);
KeyId conjugation_key(const Parameters& parameters, Basis basis);
// Rotating by `steps` moves slot j + steps to slot j.
KeyId rotation_key(const Parameters& parameters, i64 steps, Basis basis);
// Leaves the sparse secret and rotates, in one switch.
KeyId from_sparse_key(const Parameters& parameters, i64 steps);
inline constexpr KeyId kToSparseKey{KeyKind::kToSparse, 1, 1};
inline constexpr KeyId kToResponseKey{KeyKind::kToResponse, 1, 1};
inline constexpr KeyId kToTablesKey{KeyKind::kToTables, 1, 1};
inline constexpr KeyId kFromTablesKey{KeyKind::kFromTables, 1, 1};
inline constexpr KeyId kTablesKey{KeyKind::kTables, 1, 1};
inline constexpr KeyId kFromTfheKey{KeyKind::kFromTfhe, 1, 1};
inline constexpr KeyId kTfheTraceKey{KeyKind::kTfheTrace, 1, 1};
inline constexpr KeyId kTfheDecisionKey{KeyKind::kTfheDecision, 1, 1};

inline bool is_tfhe_key(KeyId id, Basis basis) {
  return (id == kTfheTraceKey || id == kTfheDecisionKey) && basis == Basis{1, 0};
}
inline bool is_tables_key(KeyId id, Basis basis) {
  return id == kTablesKey && basis == Basis{1, 0};
}

void need_key(KeyPlan& plan, KeyId id, Basis basis);

// Throws unless `id` on `basis` is a key that these parameters can have.
Gadget key_gadget(const Parameters& parameters, KeyId id, Basis basis);
// Every relinearisation, rotation and conjugation on one basis takes the same route.
Route key_route(const Parameters& parameters, KeyId id, Basis basis);

class EvaluationKeys {
 public:
  struct Entry {
    Basis basis;
    SwitchingKey key;
  };

  explicit EvaluationKeys(Parameters parameters) : parameters_(std::move(parameters)) {}
  EvaluationKeys(EvaluationKeys&&) = default;

  const Parameters& parameters() const { return parameters_; }
  const std::map<KeyId, Entry>& entries() const { return entries_; }
  void insert(KeyId id, Basis basis, SwitchingKey key);
  void insert(bfv::Keys tables);
  // TFHE's keys stay as a file has them, until an executor needs them.
  void insert(KeyId id, std::vector<std::uint8_t> tfhe);
  bool covers(const KeyPlan& plan) const;
  // Throws if the key is missing or too short.
  const SwitchingKey& find(KeyId id, Basis basis) const;
  const bfv::Keys& tables() const;
  ConstBytes tfhe(KeyId id) const { return tfhe_.at(id); }

 private:
  bool has(KeyId id, Basis basis) const;

  Parameters parameters_;
  std::map<KeyId, Entry> entries_;
  std::optional<bfv::Keys> tables_;
  std::map<KeyId, std::vector<std::uint8_t>> tfhe_;
};

}  // namespace fheformer
