// Which of a program's next instructions may start before the earlier ones have finished.
#pragma once

#include <chrono>
#include <deque>

#include "executor/program.hpp"

namespace fheformer {

// Instructions start in any order that their inputs allow, and retire in the program's. Those that
// run ahead hold at most `spare_limbs` between them, beyond what the program's order would take.
class Window {
 public:
  // Over the instructions from `first` up to `end`. `seconds` gets the time of each by its index,
  // where those that run together share the clock's time equally.
  Window(const Program& program, size_t first, size_t end, size_t spare_limbs,
         std::span<double> seconds);

  std::optional<size_t> start();
  void finish(size_t index);
  // Retires the first instruction if it has finished, and says whether it had.
  bool retire();

 private:
  enum class State : std::uint8_t { kWaiting, kRunning, kFinished };

  bool is_ready(size_t index) const;
  size_t limbs(size_t index, State state) const;
  void share_time();

  const Program* program_;
  size_t first_, end_, spare_limbs_;
  std::span<double> seconds_;
  std::deque<State> states_;  // from `first_` on
  std::vector<size_t> running_;
  std::chrono::steady_clock::time_point shared_until_;
};

}  // namespace fheformer
