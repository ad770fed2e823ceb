// One request on its way through a program. Between two instructions, its caller may move registers
// out of memory and back, so as to stay within a limit or to go on in another process.
#pragma once

#include "ckks/serialization.hpp"
#include "executor/executor.hpp"
#include "executor/window.hpp"

namespace fheformer {

// A register is freed after its last use. The program's inputs are never held: they are read from
// the request for each instruction that needs them. Calls on one executor take turns.
class Evaluation {
 public:
  struct Measurement {
    std::vector<double> seconds;  // by instruction; those that ran together share their time
    size_t key_switches = 0;
    std::vector<Effort> efforts;  // by instruction
  };

  // The executor and the request's bytes must outlive this. Throws if the request is malformed.
  // The instructions before `start` count as done, and their live registers await `restore`.
  // `carried` are the last inputs, as another evaluation saved them, and must outlive this too.
  Evaluation(Executor& executor, std::vector<ConstBytes> request, size_t start = 0,
             std::vector<ConstBytes> carried = {});

  // Runs the instructions before `end`, and calls `progress` with the number done.
  // Independent ones run side by side, as far as `spare_limbs` more of memory allow.
  // A device that queues its work is waited for only at the end, which skews their times.
  void run(size_t end, const std::function<void(size_t)>& progress = {}, size_t spare_limbs = 0);

  // The registers that are written and still needed, whether or not they are in memory.
  std::vector<size_t> live() const;
  // A saved register is its scale, then its ciphertext.
  size_t saved_size(size_t id) const;
  void save(size_t id, Bytes out) const;
  void drop(size_t id);
  // Throws unless the register is live, and the bytes fit its level.
  void restore(size_t id, ConstBytes in);

  // Of the program's output with this index, as a response holds it.
  size_t output_size(size_t index) const;
  void write_output(size_t index, Bytes out) const;

  Measurement measurement() const;

 private:
  bool is_input(size_t id) const { return id < program_->input_levels().size(); }
  bool is_live(size_t id) const;
  Ciphertext read_input(size_t id) const;
  Ciphertext read_saved(size_t id, ConstBytes in) const;
  const Ciphertext& held(size_t id) const;
  void step(size_t index, bool is_last, Window& window);

  Executor* executor_;
  const Context* context_;
  const Program* program_;
  std::vector<ConstBytes> request_, carried_;
  ConstBytes selectors_;
  size_t inputs_per_blob_ = 1;
  Evaluator evaluator_;
  std::unique_ptr<BriefMutex> changing_ = std::make_unique<BriefMutex>();  // what follows
  size_t done_;
  std::map<size_t, Ciphertext> registers_;
  Measurement measured_;
};

}  // namespace fheformer
