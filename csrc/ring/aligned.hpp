// Words that start on a cache line, so that no vector load straddles two.
#pragma once

#include <memory>
#include <new>

#include "simd/modulus.hpp"

namespace fheformer {

class AlignedWords {
 public:
  AlignedWords() = default;
  explicit AlignedWords(size_t size) { reserve(size); }

  // Makes room for `size` words. Growing discards the contents and leaves zeros.
  u64* reserve(size_t size) {
    if (size > size_) {
      words_.reset(new (kLine) u64[size]());
      size_ = size;
    }
    return data();
  }
  u64* data() const { return words_.get(); }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(u64* words) const { operator delete[](words, kLine); }
  };
  std::unique_ptr<u64, Free> words_;
  size_t size_ = 0;
};

}  // namespace fheformer
