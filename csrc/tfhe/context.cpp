#include "tfhe/context.hpp"

#include <cmath>
#include <numbers>

namespace fheformer::tfhe {

Context::Context(Parameters chosen, const KernelSet& kernels, std::shared_ptr<ThreadPool> threads)
    : parameters(chosen), kernels_(&kernels.torus), threads_(std::move(threads)) {
  const size_t n = degree() / 2, lanes = kernels_->lanes;
  std::vector<long double> turns(n, 0.125L);  // of each node's twiddle
  for (size_t node = 2; node < n; ++node) turns[node] = turns[node / 2] / 2 + 0.25L * (node % 2);
  for (const long double turn : turns) {
    const long double angle = 2 * std::numbers::pi_v<long double> * turn;
    uniform_.push_back(static_cast<double>(std::cos(angle)));
    uniform_.push_back(static_cast<double>(std::sin(angle)));
  }
  for (size_t first = n / lanes; first < 2 * n / lanes; first += lanes) {
    for (size_t count = 1; count < lanes; count *= 2) {
      for (size_t part = 0; part < 2 * count; ++part) {
        for (size_t node = first; node < first + lanes; ++node)
          per_lane_.push_back(uniform_[2 * node * count + part]);
      }
    }
  }
}

void Context::forward(u64* spectrum, const u64* poly, Digit digit, const u64* upcoming) const {
  kernels_->forward(spectrum, poly, digit, tables(), upcoming);
}

void Context::forward_small(u64* spectrum, const u64* poly) const {
  forward(spectrum, poly, Gadget{32, 2}.digit(1));
}

void Context::forward_words(u64* spectrum, const u64* poly) const {
  forward(spectrum, poly, Gadget{52, 1}.digit(0, 0x1p-51 / static_cast<double>(degree())));
}

void Context::add_inverse(u64* poly, SpectrumTerms terms, const u64* upcoming) const {
  thread_local AlignedWords scratch;
  kernels_->add_inverse(poly, terms, scratch.reserve(degree()), tables(), upcoming);
}

}  // namespace fheformer::tfhe
