// Locks that survive fork(). A child has the parent's memory and none of its other threads, so a
// plain mutex that one of them held stays locked for ever, over whatever it was half way through.
#pragma once

#include <memory>
#include <mutex>
#include <tuple>

namespace fheformer {

// How many forks lie between this process and the one that first asked.
size_t fork_depth();

// A fork waits until no thread holds one of these. Its holder must wait for nothing else.
class BriefMutex {
 public:
  BriefMutex();
  ~BriefMutex();
  BriefMutex(const BriefMutex&) = delete;
  BriefMutex& operator=(const BriefMutex&) = delete;

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// A `State` that can be built again, with a member `mutex` that is held too long for a fork to
// wait. A child keeps the state if nobody held that. Otherwise it starts afresh, and leaks the old
// one, which may be in no condition to be destroyed.
template <class State>
class Rebuildable {
 public:
  Rebuildable() = default;
  ~Rebuildable() { abandon_if_held(); }
  Rebuildable(const Rebuildable&) = delete;
  Rebuildable& operator=(const Rebuildable&) = delete;

  State& here() {
    const std::scoped_lock lock(choosing_);
    abandon_if_held();
    if (!state_) state_ = std::make_unique<State>();
    return *state_;
  }

 private:
  void abandon_if_held() {
    if (depth_ == fork_depth()) return;
    depth_ = fork_depth();
    if (state_ && !std::unique_lock(state_->mutex, std::try_to_lock))
      std::ignore = state_.release();
  }

  BriefMutex choosing_;
  size_t depth_ = fork_depth();
  std::unique_ptr<State> state_;
};

}  // namespace fheformer
