#include "ring/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

namespace fheformer {
namespace {

constexpr size_t kMaxThreads = 1024;

using Clock = std::chrono::steady_clock;

thread_local bool inside_task = false, inside_job = false;
thread_local Effort beyond_own_time;  // of the loops that this thread has started
thread_local std::function<void()> interrupt_poll;

// Loops follow each other within microseconds, far sooner than a sleeping thread wakes.
template <class Condition>
void spin_briefly(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  while (!done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Raised {
 public:
  explicit Raised(bool& flag) : flag_(&flag) { flag = true; }
  ~Raised() { *flag_ = false; }
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;

 private:
  bool* flag_;
};

}  // namespace

struct ThreadPool::Loop {
  const std::function<void(size_t)>* task;
  size_t count;
  std::atomic<size_t> next = 0, helping = 0;
  double seconds = 0;  // of all its tasks
  std::exception_ptr error = nullptr;
};

struct ThreadPool::Jobs {
  const std::function<Job()>* take;
  size_t running = 0;
  std::exception_ptr error = nullptr;
};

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
  const Lock one_caller = inside_job ? Lock() : Lock(caller_);
  const auto start = Clock::now();
  Loop loop{&task, count};
  Lock lock(state_);
  loops_.push_back(&loop);
  announce();
  lock.unlock();

  drain(loop);
  spin_briefly([&] { return loop.helping == 0; });
  lock.lock();
  std::erase(loops_, &loop);
  idle_.wait(lock, [&] { return loop.helping == 0; });
  const double own = seconds_since(start);
  beyond_own_time.work += loop.seconds - own;
  beyond_own_time.span +=
      loop.seconds / static_cast<double>(std::max({count, shares, size_t{1}})) - own;
  if (loop.error) std::rethrow_exception(loop.error);
}

Effort ThreadPool::measure(const Job& job) {
  const auto start = Clock::now();
  beyond_own_time = {};
  job();
  const double own = seconds_since(start);
  return {own + beyond_own_time.work, own + beyond_own_time.span};
}

void ThreadPool::run_jobs(const std::function<Job()>& take, const std::function<void()>& between) {
  if (inherited()) {
    for (Job job = take(); job; job = take()) {
      job();
      between();
    }
    return;
  }
  const std::scoped_lock one_caller(caller_);
  Jobs jobs{&take};
  Lock lock(state_);
  jobs_ = &jobs;
  announce();
  for (bool over = false; !over;) {
    const size_t seen = generation_;
    const bool worked = work_once(lock);
    over = !worked && jobs.running == 0;
    lock.unlock();
    try {
      if (!failed_) between();
      if (!failed_) poll();
    } catch (...) {
      if (inherited()) throw;
      const std::scoped_lock failing(state_);
      fail_jobs();
    }
    const auto changed = [&] { return worked || over || generation_ != seen; };
    spin_briefly(changed);
    lock.lock();
    wake_.wait_for(lock, std::chrono::milliseconds(50), changed);
  }
  jobs_ = nullptr;
  failed_ = false;
  if (jobs.error) std::rethrow_exception(jobs.error);
}

// A job comes first, since a thread then keeps its data to itself.
bool ThreadPool::work_once(Lock& lock) {
  if (const Job job = jobs_ == nullptr || failed_ ? Job() : (*jobs_->take)()) {
    run_job(lock, job);
    return true;
  }
  const auto open =
      std::ranges::find_if(loops_, [](Loop* loop) { return loop->next < loop->count; });
  if (open == loops_.end()) return false;
  Loop& loop = **open;
  ++loop.helping;
  lock.unlock();
  drain(loop);
  lock.lock();
  if (--loop.helping == 0) idle_.notify_all();
  return true;
}

void ThreadPool::run_job(Lock& lock, const Job& job) {
  ++jobs_->running;
  lock.unlock();
  try {
    const Raised inside(inside_job);
    job();
    lock.lock();
  } catch (...) {
    if (inherited()) throw;
    lock.lock();
    fail_jobs();
  }
  --jobs_->running;
  announce();
}

void ThreadPool::fail_jobs() {
  if (!failed_.exchange(true)) jobs_->error = std::current_exception();
}

void ThreadPool::drain(Loop& loop) {
  const auto start = Clock::now();
  std::exception_ptr error;
  try {
    const Raised inside(inside_task);
    for (size_t i = loop.next++; i < loop.count; i = loop.next++) {
      if (failed_) throw std::runtime_error("another job has failed");
      poll();
      (*loop.task)(i);
    }
  } catch (...) {
    if (inherited()) throw;
    loop.next = loop.count;
    error = std::current_exception();
  }
  const std::scoped_lock lock(state_);
  loop.seconds += seconds_since(start);
  if (!loop.error) loop.error = std::move(error);
}

void ThreadPool::poll() const {
  if (interrupt_poll) interrupt_poll();
  // The poll runs signal handlers. In a child of theirs, the others' tasks would never end.
  if (inherited()) throw std::runtime_error("a forked child cannot finish its parent's call");
}

void ThreadPool::announce() {
  ++generation_;
  wake_.notify_all();
}

void ThreadPool::serve() {
  for (size_t seen = 0;;) {
    spin_briefly([&] { return generation_ != seen; });
    Lock lock(state_);
    wake_.wait(lock, [&] { return stopping_ || generation_ != seen; });
    if (stopping_) return;
    do {
      seen = generation_;
    } while (work_once(lock));
  }
}

InterruptScope::InterruptScope(std::function<void()> poll)
    : outer_(std::exchange(interrupt_poll, std::move(poll))) {}

InterruptScope::~InterruptScope() { interrupt_poll = std::move(outer_); }

}  // namespace fheformer
