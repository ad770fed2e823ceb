// Runs a program's instructions on ciphertexts. Each spreads its limbs over the context's threads.
#pragma once

#include "ckks/table_bootstrap.hpp"
#include "executor/program.hpp"

namespace fheformer {

// What all the evaluations of one program under one set of keys share.
class Executor {
 public:
  // All three must outlive this. Throws if the keys do not cover the program.
  // Executors with one context and keys may share a `sibling`'s tables, and then take turns.
  Executor(const Context& context, const Program& program, const EvaluationKeys& keys,
           const Executor* sibling = nullptr);

  const Context& context() const { return *context_; }
  const Program& program() const { return *program_; }

 private:
  friend class Evaluation;
  struct Step;

  struct Shared {
    std::mutex mutex;
    std::mutex building;  // of bootstrappers; the rest serve instructions that never overlap
    std::map<size_t, Bootstrapper> bootstrappers;  // by period, built on first use
    std::optional<bfv::LookUp> tables;             // likewise, as are the rest
    std::optional<tfhe::TraceKey> trace;
    std::optional<tfhe::Decider> decider;
  };

  std::mutex& running() const { return shared_->here().mutex; }
  // Call this, from any number of threads, while one of them holds `running`.
  std::vector<Ciphertext> execute(const Evaluator& evaluator, const Instruction& instruction,
                                  std::vector<const Ciphertext*> inputs, ConstBytes selectors);

  const Context* context_;
  const Program* program_;
  const EvaluationKeys* keys_;
  std::shared_ptr<Rebuildable<Shared>> shared_;
};

}  // namespace fheformer
