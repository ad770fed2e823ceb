#include "ring/forks.hpp"

#include <pthread.h>

#include <new>
#include <set>

namespace fheformer {
namespace {

struct Forks {
  std::mutex mutex;
  std::set<BriefMutex*> awaited;
  size_t depth = 0;  // changes only while a child has its one thread
};

Forks& forks();

void before_fork() {
  forks().mutex.lock();
  for (BriefMutex* mutex : forks().awaited) mutex->lock();
}

void after_fork() {
  for (BriefMutex* mutex : forks().awaited) mutex->unlock();
  forks().mutex.unlock();
}

void after_fork_in_child() {
  ++forks().depth;
  after_fork();
}

Forks& forks() {
  static Forks* const kept = [] {  // never destroyed, since threads may outlast the statics
    if (pthread_atfork(before_fork, after_fork, after_fork_in_child) != 0) throw std::bad_alloc();
    return new Forks;
  }();
  return *kept;
}

}  // namespace

size_t fork_depth() { return forks().depth; }

BriefMutex::BriefMutex() {
  const std::scoped_lock lock(forks().mutex);
  forks().awaited.insert(this);
}

BriefMutex::~BriefMutex() {
  const std::scoped_lock lock(forks().mutex);
  forks().awaited.erase(this);
}

}  // namespace fheformer
