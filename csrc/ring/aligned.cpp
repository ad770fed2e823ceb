#include "ring/aligned.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace fheformer {

u64* AlignedWords::reserve(size_t size) {
  if (size <= size_) return data();
  constexpr size_t kLine = 64, kHugePage = size_t{2} << 20;
  const size_t unit = size * sizeof(u64) < 2 * kHugePage ? kLine : kHugePage;
  const size_t bytes = (size * sizeof(u64) + unit - 1) / unit * unit;
  size_ = 0;
  words_.reset();
  words_.reset(static_cast<u64*>(std::aligned_alloc(unit, bytes)));
  if (words_ == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (unit == kHugePage) madvise(data(), bytes, MADV_HUGEPAGE);
#endif
  std::fill_n(data(), size, 0);
  size_ = size;
  return data();
}

}  // namespace fheformer
