#include "executor/window.hpp"

namespace fheformer {
namespace {

constexpr size_t kLookAhead = 256;  // instructions; one group of attention heads has about 200

// The schemes for tables, labels and embeddings take memory that no instruction's scratch counts.
bool may_run_ahead(const Instruction& instruction) {
  const auto* expand = std::get_if<op::Expand>(&instruction.operation);
  return !std::holds_alternative<op::LookUp>(instruction.operation) &&
         !std::holds_alternative<op::Decide>(instruction.operation) &&
         (expand == nullptr || !expand->embeddings);
}

}  // namespace

Window::Window(const Program& program, size_t first, size_t end, size_t spare_limbs,
               std::span<double> seconds)
    : program_(&program), first_(first), end_(end), spare_limbs_(spare_limbs), seconds_(seconds) {}

std::optional<size_t> Window::start() {
  states_.resize(std::min(end_ - first_, spare_limbs_ == 0 ? 1 : kLookAhead), State::kWaiting);
  size_t held = 0;
  for (size_t i = 1; i < states_.size(); ++i) held += limbs(first_ + i, states_[i]);
  for (size_t i = 0; i < states_.size(); ++i) {
    const size_t index = first_ + i;
    if (states_[i] != State::kWaiting || !is_ready(index)) continue;
    if (i > 0 && (!may_run_ahead(program_->instructions()[index]) ||
                  held + limbs(index, State::kRunning) > spare_limbs_))
      continue;
    share_time();
    states_[i] = State::kRunning;
    return running_.emplace_back(index);
  }
  return std::nullopt;
}

void Window::finish(size_t index) {
  share_time();
  states_[index - first_] = State::kFinished;
  std::erase(running_, index);
}

bool Window::retire() {
  if (states_.empty() || states_.front() != State::kFinished) return false;
  states_.pop_front();
  ++first_;
  return true;
}

bool Window::is_ready(size_t index) const {
  return std::ranges::all_of(program_->instructions()[index].inputs, [&](size_t id) {
    const size_t writer = program_->registers()[id].writer;
    return id < program_->input_levels().size() || writer < first_ ||
           states_[writer - first_] == State::kFinished;
  });
}

size_t Window::limbs(size_t index, State state) const {
  if (state == State::kWaiting) return 0;
  const Instruction& instruction = program_->instructions()[index];
  size_t total = state == State::kRunning ? instruction.scratch : 0;
  for (const size_t id : instruction.outputs) total += 2 * program_->registers()[id].basis.low;
  // The program's inputs are read anew for each instruction.
  for (const size_t id : instruction.inputs) {
    if (state == State::kRunning && id < program_->input_levels().size())
      total += 2 * program_->registers()[id].basis.low;
  }
  return total;
}

void Window::share_time() {
  const auto now = std::chrono::steady_clock::now();
  const double elapsed = std::chrono::duration<double>(now - shared_until_).count();
  for (const size_t index : running_)
    seconds_[index] += elapsed / static_cast<double>(running_.size());
  shared_until_ = now;
}

}  // namespace fheformer
