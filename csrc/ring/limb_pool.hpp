// Recycles limb-sized buffers. All have one size, so memory never fragments, the peak is the most
// limbs alive at once, and a warm evaluation asks the system for nothing.
#pragma once

#include <memory>
#include <vector>

#include "ring/forks.hpp"
#include "simd/modulus.hpp"

namespace fheformer {

class LimbPool : public std::enable_shared_from_this<LimbPool> {
 public:
  struct Return {
    std::shared_ptr<LimbPool> pool;
    void operator()(u64* limb) const { pool->give_back(limb); }
  };
  using Limb = std::unique_ptr<u64, Return>;

  explicit LimbPool(size_t degree) : degree_(degree) {}
  ~LimbPool();
  LimbPool(const LimbPool&) = delete;
  LimbPool& operator=(const LimbPool&) = delete;

  // The contents are unspecified.
  Limb take();

 private:
  void give_back(u64* limb);
  void grow();

  size_t degree_;
  BriefMutex mutex_;
  std::vector<void*> slabs_;
  std::vector<u64*> free_;
};

using Limb = LimbPool::Limb;

}  // namespace fheformer
