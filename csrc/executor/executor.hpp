// Runs a whole program on ciphertexts. Each instruction spreads its limbs over the context's
// threads, and each register is freed after its last use.
#pragma once

#include "ckks/bootstrap.hpp"
#include "executor/program.hpp"

namespace fheformer {

class Executor {
 public:
  struct Result {
    std::vector<Ciphertext> outputs;
    std::vector<double> seconds;  // by instruction
    size_t key_switches = 0;
    std::map<size_t, double> loop_seconds;  // as ThreadPool counts them
  };

  // All three must outlive this. Throws if the keys do not cover the program.
  Executor(const Context& context, const Program& program, const EvaluationKeys& keys);

  const Context& context() const { return *context_; }
  const Program& program() const { return *program_; }

  // Calls `progress` with the number of instructions done. Concurrent calls take turns.
  Result run(std::vector<Ciphertext> inputs, const std::function<void(size_t)>& progress = {});

 private:
  const Context* context_;
  const Program* program_;
  const EvaluationKeys* keys_;
  std::vector<size_t> last_use_;  // by register
  std::mutex running_;
  std::map<BootstrapKind, Bootstrapper> bootstrappers_;  // by period; built on first use
};

}  // namespace fheformer
