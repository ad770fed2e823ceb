// The ring of TFHE: its FFT, kernels and threads.
#pragma once

#include "ring/aligned.hpp"
#include "ring/thread_pool.hpp"
#include "simd/kernels.hpp"
#include "tfhe/parameters.hpp"

namespace fheformer::tfhe {

class Context {
 public:
  Context(Parameters chosen, const KernelSet& kernels, std::shared_ptr<ThreadPool> threads);

  size_t degree() const { return parameters.degree(); }
  const TorusKernels& kernels() const { return *kernels_; }
  ThreadPool& threads() const { return *threads_; }

  void forward(u64* spectrum, const u64* poly, Digit digit, const u64* upcoming = nullptr) const;
  // Of small signed integers, as a product's left side.
  void forward_small(u64* spectrum, const u64* poly) const;
  // Of whole words, as its right side.
  void forward_words(u64* spectrum, const u64* poly) const;
  void add_inverse(u64* poly, SpectrumTerms terms, const u64* upcoming = nullptr) const;

  // `result(i)` for each i, in parallel.
  template <class Result>
  auto map(size_t count, const Result& result) const {
    std::vector<decltype(result(0))> results(count);
    threads_->for_each(count, [&](size_t i) { results[i] = result(i); });
    return results;
  }

  Parameters parameters;

 private:
  FftTables tables() const { return {degree(), uniform_.data(), per_lane_.data()}; }

  const TorusKernels* kernels_;
  std::shared_ptr<ThreadPool> threads_;
  LineVector<double> uniform_, per_lane_;
};

}  // namespace fheformer::tfhe
