// NVIDIA's run-time compiler, which needs no GPU and no toolkit.
#pragma once

#include <string>

namespace fheformer::gpu {

enum class CudaCode : bool { kMachine, kPtx };

// All kernels, for an architecture such as 90.
std::string compile_for_cuda(const std::string& library, int architecture, CudaCode form);

}  // namespace fheformer::gpu
