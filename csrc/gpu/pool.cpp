#include "gpu/pool.hpp"

namespace fheformer::gpu {

Address Pool::take(size_t words) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_size_.lower_bound({words, 0});
  if (found == by_size_.end()) return 0;
  const auto [size, start] = *found;
  by_size_.erase(found);
  by_start_.erase(start);
  if (size > words) {
    by_start_.emplace(start + words, size - words);
    by_size_.emplace(size - words, start + words);
  }
  return start;
}

void Pool::give(Address start, size_t words) {
  const std::scoped_lock lock(mutex_);
  const auto join = [&](auto neighbour) {
    words += neighbour->second;
    by_size_.erase({neighbour->second, neighbour->first});
    by_start_.erase(neighbour);
  };
  if (const auto next = by_start_.find(start + words); next != by_start_.end()) join(next);
  if (const auto next = by_start_.lower_bound(start); next != by_start_.begin()) {
    if (const auto last = std::prev(next); last->first + last->second == start) {
      start = last->first;
      join(last);
    }
  }
  by_start_.emplace(start, words);
  by_size_.emplace(words, start);
}

}  // namespace fheformer::gpu
