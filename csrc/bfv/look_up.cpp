#include "bfv/look_up.hpp"

#include "bfv/polynomial.hpp"

namespace fheformer::bfv {

LookUp::LookUp(const Context& context, const Keys& keys)
    : evaluator_(context, keys), packer_(evaluator_) {}

std::vector<Coefficients> LookUp::apply(const Samples& samples,
                                        std::span<const std::vector<u64>> tables) const {
  for (const std::vector<u64>& table : tables)
    require_residues(table, kPlainModulus, kPlainModulus);
  const Powers powers(evaluator_, packer_.pack(samples));
  std::vector<Coefficients> results;
  results.reserve(tables.size());
  for (const std::vector<u64>& table : tables)
    results.push_back(to_coefficients(evaluator_, powers.evaluate(interpolate(table))));
  return results;
}

}  // namespace fheformer::bfv
