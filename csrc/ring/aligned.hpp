// Words that start on a cache line, so that no vector load straddles two. Long runs of them lie on
// huge pages, or reading across them would miss the TLB at every step.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "simd/modulus.hpp"

namespace fheformer {

class AlignedWords {
 public:
  AlignedWords() = default;
  explicit AlignedWords(size_t size) { reserve(size); }

  // Makes room for `size` words. Growing discards the contents and leaves zeros.
  u64* reserve(size_t size);
  u64* data() const { return words_.get(); }

 private:
  struct Free {
    void operator()(u64* words) const { std::free(words); }
  };
  std::unique_ptr<u64, Free> words_;
  size_t size_ = 0;
};

template <class T>
struct LineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kLine{64};

  LineAllocator() = default;
  template <class Other>
  LineAllocator(const LineAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), kLine)); }
  void deallocate(T* values, size_t /*count*/) { ::operator delete(values, kLine); }
  friend bool operator==(LineAllocator, LineAllocator) { return true; }
};

// For short runs that are copied about.
template <class T>
using LineVector = std::vector<T, LineAllocator<T>>;

}  // namespace fheformer
