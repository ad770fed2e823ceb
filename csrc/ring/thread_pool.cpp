#include "ring/thread_pool.hpp"

#include <chrono>
#include <stdexcept>
#include <utility>

namespace fheformer {
namespace {

constexpr size_t kMaxThreads = 1024;

thread_local bool inside_task = false;
thread_local std::function<void()> interrupt_poll;

// Loops follow each other within microseconds, far sooner than a sleeping thread wakes.
template <class Condition>
void spin_briefly(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  while (!done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

}  // namespace

ThreadPool::ThreadPool(size_t threads) {
  try {
    for (size_t i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

std::shared_ptr<ThreadPool> ThreadPool::make(size_t threads) {
  if (threads < 1 || threads > kMaxThreads)
    throw std::invalid_argument("threads must be from 1 to 1024");
  return {new ThreadPool(threads), [](ThreadPool* pool) {
            if (!pool->inherited()) delete pool;
          }};
}

void ThreadPool::stop() {
  {
    const std::scoped_lock lock(state_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::for_each(size_t count, const std::function<void(size_t)>& task, size_t shares) {
  if (inside_task || std::max(count, shares) == 1 || inherited()) {
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  const std::scoped_lock one_caller(caller_);
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(state_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  ++generation_;
  lock.unlock();
  wake_.notify_all();

  drain();
  spin_briefly([this] { return helping_ == 0; });
  lock.lock();
  idle_.wait(lock, [this] { return helping_ == 0; });
  task_ = nullptr;
  loop_seconds_[std::max(count, shares)] +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

std::map<size_t, double> ThreadPool::take_loop_seconds() {
  if (inherited()) return {};
  const std::scoped_lock lock(state_);
  return std::exchange(loop_seconds_, {});
}

void ThreadPool::drain() {
  inside_task = true;
  try {
    for (size_t i = next_++; i < count_; i = next_++) {
      if (interrupt_poll) interrupt_poll();
      // The poll runs signal handlers. In a child of theirs, the others' tasks would never end.
      if (inherited()) throw std::runtime_error("a forked child cannot finish its parent's call");
      (*task_)(i);
    }
  } catch (...) {
    if (inherited()) {
      inside_task = false;
      throw;
    }
    next_ = count_;
    const std::scoped_lock lock(state_);
    if (!error_) error_ = std::current_exception();
  }
  inside_task = false;
}

void ThreadPool::serve() {
  for (size_t seen = 0;;) {
    spin_briefly([&] { return generation_ != seen; });
    std::unique_lock lock(state_);
    wake_.wait(lock, [&] { return stopping_ || generation_ != seen; });
    if (stopping_) return;
    seen = generation_;
    if (task_ == nullptr) continue;
    ++helping_;
    lock.unlock();
    drain();
    lock.lock();
    if (--helping_ == 0) idle_.notify_one();
  }
}

InterruptScope::InterruptScope(std::function<void()> poll)
    : outer_(std::exchange(interrupt_poll, std::move(poll))) {}

InterruptScope::~InterruptScope() { interrupt_poll = std::move(outer_); }

}  // namespace fheformer
