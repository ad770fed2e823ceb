#include "ckks/keys.hpp"

#include <algorithm>
#include <stdexcept>

#include "ring/primes.hpp"

namespace fheformer {

KeyId relinearization_key(const Parameters& parameters, Basis basis) {
  return {KeyKind::kRelinearize, 1, parameters.special_count(basis)};
}

KeyId conjugation_key(const Parameters& parameters, Basis basis) {
  return {KeyKind::kAutomorphism, 2 * parameters.degree() - 1, parameters.special_count(basis)};
}

KeyId rotation_key(const Parameters& parameters, i64 steps, Basis basis) {
  const u64 galois = rotation_galois(static_cast<u64>(steps), parameters.degree());
  return {KeyKind::kAutomorphism, galois, parameters.special_count(basis)};
}

KeyId from_sparse_key(const Parameters& parameters, i64 steps) {
  return {KeyKind::kFromSparse, rotation_key(parameters, steps, {}).galois, 1};
}

void need_key(KeyPlan& plan, KeyId id, Basis basis) {
  Basis& largest = plan[id];
  largest = {std::max(largest.low, basis.low), std::max(largest.high, basis.high)};
}

Gadget key_gadget(const Parameters& parameters, KeyId id, Basis basis) {
  bool valid = basis.low >= 1 && parameters.full().contains(basis) && id.galois % 2 == 1 &&
               id.galois < 2 * parameters.degree();
  switch (id.kind) {
    case KeyKind::kToSparse:
    case KeyKind::kToResponse:
    case KeyKind::kToTables:
    case KeyKind::kFromTables:
    case KeyKind::kFromTfhe:
      valid = id.galois == 1 && id.specials == 1 && basis == Basis{1, 0};
      break;
    case KeyKind::kFromSparse:
      valid = valid && id.specials == 1;
      break;
    case KeyKind::kRelinearize:
      valid = valid && id == relinearization_key(parameters, basis);
      break;
    default:
      valid = valid && id.kind == KeyKind::kAutomorphism &&
              id.specials == parameters.special_count(basis);
  }
  // Only a recipe that bootstraps has had its sparse secret checked.
  if (id.kind == KeyKind::kToSparse && parameters.high().empty()) valid = false;
  if (!valid) throw std::invalid_argument("a key's description does not fit the parameters");
  if (id.specials == 1) return {{parameters.primes(basis)}, parameters.specials(1)};
  return parameters.gadget(basis);
}

Route key_route(const Parameters& parameters, KeyId id, Basis basis) {
  const Gadget gadget = key_gadget(parameters, id, basis);
  if (id.specials == 1) return {gadget.digits[0], {{0}}, {0}, gadget.specials};
  return cheapest_route(gadget, parameters.all_primes());
}

void EvaluationKeys::insert(KeyId id, Basis basis, SwitchingKey key) {
  key.galois = id.galois;
  entries_.insert_or_assign(id, Entry{basis, std::move(key)});
}

void EvaluationKeys::insert(bfv::Keys tables) {
  tables_ = std::move(tables);
  insert(kTablesKey, {1, 0}, {});
}

void EvaluationKeys::insert(KeyId id, std::vector<std::uint8_t> tfhe) {
  tfhe_[id] = std::move(tfhe);
  insert(id, {1, 0}, {});
}

const bfv::Keys& EvaluationKeys::tables() const {
  if (!tables_) throw std::invalid_argument("the look-up tables' keys are missing");
  return *tables_;
}

bool EvaluationKeys::has(KeyId id, Basis basis) const {
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.basis.contains(basis);
}

bool EvaluationKeys::covers(const KeyPlan& plan) const {
  return std::ranges::all_of(plan, [&](const auto& need) { return has(need.first, need.second); });
}

const SwitchingKey& EvaluationKeys::find(KeyId id, Basis basis) const {
  if (!has(id, basis))
    throw std::invalid_argument("an evaluation key is missing; make the keys again");
  return entries_.at(id).key;
}

}  // namespace fheformer
