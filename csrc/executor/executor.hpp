// Runs a program's instructions on ciphertexts. Each spreads its limbs over the context's threads.
#pragma once

#include "ckks/bootstrap.hpp"
#include "executor/program.hpp"

namespace fheformer {

// What all the evaluations of one program under one set of keys share.
class Executor {
 public:
  // All three must outlive this. Throws if the keys do not cover the program.
  Executor(const Context& context, const Program& program, const EvaluationKeys& keys);

  const Context& context() const { return *context_; }
  const Program& program() const { return *program_; }

 private:
  friend class Evaluation;

  // Call this while holding `running_`.
  std::vector<Ciphertext> execute(const Evaluator& evaluator, const Instruction& instruction,
                                  std::vector<const Ciphertext*> inputs);

  const Context* context_;
  const Program* program_;
  const EvaluationKeys* keys_;
  std::mutex running_;
  std::map<BootstrapKind, Bootstrapper> bootstrappers_;  // by period; built on first use
};

}  // namespace fheformer
