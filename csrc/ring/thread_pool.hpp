// Fork-join parallelism over limbs, and the hook that lets a long computation be interrupted.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "ring/forks.hpp"
#include "simd/modulus.hpp"

namespace fheformer {

class ThreadPool {
 public:
  // `threads` counts the caller, which works too.
  explicit ThreadPool(size_t threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // A forked child has the pool's memory but none of its threads. There, loops run inline, and a
  // pool from here is leaked, since neither its threads nor its locks can be ended.
  static std::shared_ptr<ThreadPool> make(size_t threads);

  size_t size() const { return workers_.size() + 1; }

  // Runs task(0) ... task(count - 1) and rethrows the first exception. Nested calls run inline.
  // `shares` is how many tasks the loop would have with threads to spare, if that is more.
  void for_each(size_t count, const std::function<void(size_t)>& task, size_t shares = 0);

  // The time in loops since the last call, by their number of shares.
  std::map<size_t, double> take_loop_seconds();

 private:
  bool inherited() const { return fork_depth() != depth_; }
  void serve();
  void drain();
  void stop();

  size_t depth_ = fork_depth();
  std::vector<std::thread> workers_;
  std::mutex caller_;  // one loop at a time
  std::mutex state_;
  std::condition_variable wake_, idle_;
  const std::function<void(size_t)>* task_ = nullptr;  // null between loops
  size_t count_ = 0;
  std::atomic<size_t> next_ = 0, generation_ = 0, helping_ = 0;
  std::map<size_t, double> loop_seconds_;
  std::exception_ptr error_;
  bool stopping_ = false;
};

// While it lives, this thread calls `poll` before each task that it takes. `poll` cancels the
// computation by throwing.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> poll);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  std::function<void()> outer_;
};

}  // namespace fheformer
