#include <stdexcept>

#include "simd/kernels.hpp"

namespace fheformer {

std::vector<const KernelSet*> available_kernels() {
  std::vector<const KernelSet*> sets;
#ifdef FHEFORMER_X86
  if (__builtin_cpu_supports("avx512ifma") && __builtin_cpu_supports("avx512dq")) {
    sets.push_back(&avx512_ifma_kernels());
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back(&avx2_kernels());
  }
#elif defined(FHEFORMER_ARM)
  sets.push_back(&neon_kernels());
#endif
  sets.push_back(&portable_kernels());
  return sets;
}

const KernelSet& select_kernels(const std::string& name) {
  std::string names;
  for (const KernelSet* set : available_kernels()) {
    if (name.empty() || name == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  throw std::invalid_argument("this machine cannot run the kernel set '" + name +
                              "'; choose one of: " + names);
}

}  // namespace fheformer
