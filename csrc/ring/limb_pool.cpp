#include "ring/limb_pool.hpp"

#include <sys/mman.h>

#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) static_cast<void>(address)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) static_cast<void>(address)
#endif

namespace fheformer {
namespace {

constexpr size_t kSlabBytes = size_t{64} << 20;
// Without a gap, the same position in every limb would compete for one cache set.
constexpr size_t kGapWords = 136;

}  // namespace

LimbPool::~LimbPool() {
  for (void* slab : slabs_) {
    ASAN_UNPOISON_MEMORY_REGION(slab, kSlabBytes);
    munmap(slab, kSlabBytes);
  }
}

Limb LimbPool::take() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) grow();
  u64* limb = free_.back();
  free_.pop_back();
  ASAN_UNPOISON_MEMORY_REGION(limb, degree_ * sizeof(u64));
  return {limb, Return{shared_from_this()}};
}

void LimbPool::give_back(u64* limb) {
  const std::scoped_lock lock(mutex_);
  ASAN_POISON_MEMORY_REGION(limb, degree_ * sizeof(u64));
  free_.push_back(limb);
}

void LimbPool::grow() {
  const size_t stride = degree_ + kGapWords, count = kSlabBytes / sizeof(u64) / stride;
  slabs_.reserve(slabs_.size() + 1);
  free_.reserve((slabs_.size() + 1) * count);  // so that giving back cannot throw
  void* slab = mmap(nullptr, kSlabBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (slab == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(slab, kSlabBytes, MADV_HUGEPAGE);
#endif
  ASAN_POISON_MEMORY_REGION(slab, kSlabBytes);
  slabs_.push_back(slab);
  for (size_t i = count; i-- > 0;) free_.push_back(static_cast<u64*>(slab) + i * stride);
}

}  // namespace fheformer
