// Fork-join parallelism over limbs, jobs that run such loops side by side, and the hook that lets a
// long computation be interrupted.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "ring/forks.hpp"
#include "simd/modulus.hpp"

namespace fheformer {

// Seconds that something took on all threads together, and would take with threads to spare.
struct Effort {
  double work = 0, span = 0;
};

class ThreadPool {
 public:
  using Job = std::function<void()>;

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

  // Runs the jobs that `take` gives, until none is running and it gives an empty one. A thread
  // with no job helps in the others' loops. `take` must be brief, and `between` runs on the caller
  // whenever that is free. The first exception ends the other jobs too, and is rethrown.
  void run_jobs(const std::function<Job()>& take, const std::function<void()>& between);

  static Effort measure(const Job& job);

 private:
  struct Loop;
  struct Jobs;
  using Lock = std::unique_lock<std::mutex>;

  bool inherited() const { return fork_depth() != depth_; }
  void serve();
  bool work_once(Lock& lock);
  void run_job(Lock& lock, const Job& job);
  void fail_jobs();
  void drain(Loop& loop);
  void poll() const;
  void announce();
  void stop();

  size_t depth_ = fork_depth();
  std::vector<std::thread> workers_;
  std::mutex caller_;  // one loop or one set of jobs at a time
  std::mutex state_;
  std::condition_variable wake_, idle_;
  std::vector<Loop*> loops_;
  Jobs* jobs_ = nullptr;
  std::atomic<size_t> generation_ = 0;  // grows whenever there may be new work
  std::atomic<bool> failed_ = false;    // one of the jobs has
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
