// Hands out a device's memory. A range that is given back may be taken again at once, even while
// queued kernels still use it, since whatever uses it next is queued behind them.
#pragma once

#include <map>
#include <set>

#include "gpu/launcher.hpp"
#include "ring/forks.hpp"

namespace fheformer::gpu {

class Pool {
 public:
  // Sizes are multiples of this, so that every range starts on a cache line.
  static constexpr size_t kStep = 32;

  // The smallest free range that fits, or 0.
  Address take(size_t words);
  void give(Address start, size_t words);

 private:
  BriefMutex mutex_;
  std::map<Address, size_t> by_start_;
  std::set<std::pair<size_t, Address>> by_size_;
};

// A range that goes back to its pool.
class Block {
 public:
  Block() = default;
  Block(std::shared_ptr<Pool> pool, Address start, size_t words)
      : pool_(std::move(pool)), start_(start), words_(words) {}
  Block(Block&&) = default;
  Block& operator=(Block&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(start_, other.start_);
    std::swap(words_, other.words_);
    return *this;
  }
  ~Block() {
    if (pool_) pool_->give(start_, words_);
  }

  Address at(size_t offset = 0) const { return start_ + offset; }
  size_t words() const { return words_; }

 private:
  std::shared_ptr<Pool> pool_;
  Address start_ = 0;
  size_t words_ = 0;
};

}  // namespace fheformer::gpu
