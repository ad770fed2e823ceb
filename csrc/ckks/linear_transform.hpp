// Sums of rotated ciphertexts times plaintexts, by double-hoisted baby steps and giant steps
// (Bossuat, Mouchet, Troncoso-Pastoriza and Hubaux, Eurocrypt 2021).
//
// Baby rotations share one decomposition and stay modulo QP. Giant rotations follow Horner's
// rule, so they need one key for each direction.
#pragma once

#include <functional>
#include <span>

#include "ckks/evaluator.hpp"

namespace fheformer {

// output += diagonal * rotate(input, giant * giant_step + baby)
struct Term {
  size_t output;
  size_t input;
  i64 giant;
  i64 baby;
};

struct TransformShape {
  size_t inputs = 1;
  size_t outputs = 1;
  i64 giant_step = 0;
  size_t period = 1;  // of every diagonal
  std::vector<Term> terms = {};
  // The input is under the sparse secret, with its mask on q0 alone, so that each baby step is a
  // switch of one small digit. The step by 0 is a switch too, and there are no giant steps.
  bool from_sparse = false;

  bool switches(i64 baby) const { return from_sparse || baby != 0; }
  // The giant rotation comes after the product, so a diagonal moves back by as much.
  size_t moved_back(const Term& term) const {
    return static_cast<u64>(-term.giant * giant_step) % period;
  }
  KeyId baby_key(const Parameters& parameters, i64 baby, Basis basis) const;

  // Sets `giant` and `baby` from each term's `baby`, read as its whole offset. With a `step` of 0,
  // every offset is a baby step. Otherwise the baby steps start at `least`.
  void split_offsets(i64 step, i64 least = 0);

  struct Rotations {
    size_t decompositions;  // inputs that have a baby step
    size_t babies;
    size_t giants;
  };
  Rotations count_rotations() const;
  void plan_keys(KeyPlan& plan, const Parameters& parameters, Basis basis) const;
};

class LinearTransform {
 public:
  // Returns one period of the diagonal of a term, by its index. Called from several threads.
  using Values = std::function<Slots(size_t)>;

  // With `keep_residues`, each prime's residues are computed once, for a transform applied often.
  LinearTransform(const Context& context, TransformShape shape, const Values& diagonals,
                  double scale, bool keep_residues = false);
  // Each of these has been moved back as its term needs.
  LinearTransform(const Context& context, TransformShape shape,
                  std::unique_ptr<Diagonals> diagonals, double scale)
      : context_(&context),
        shape_(std::move(shape)),
        scale_(scale),
        diagonals_(std::move(diagonals)) {}

  // The inputs share one scale, and the outputs have that times this transform's. With `rescale`
  // they are then divided by the top prime.
  std::vector<Ciphertext> apply(const Evaluator& evaluator,
                                std::span<const Ciphertext* const> inputs, Basis basis,
                                bool rescale) const;
  Ciphertext apply(const Evaluator& evaluator, const Ciphertext& input, Basis basis,
                   bool rescale) const;

 private:
  using Row = std::pair<size_t, i64>;  // output, giant
  std::map<Row, Pair> inner_sums(const Evaluator& evaluator,
                                 std::span<const Ciphertext* const> inputs, Basis basis,
                                 const Route& route) const;

  const Context* context_;
  TransformShape shape_;
  double scale_;
  std::unique_ptr<Diagonals> diagonals_;
};

}  // namespace fheformer
