#include "gpu/nvrtc.hpp"

#include "gpu/library.hpp"

namespace fheformer::gpu {
namespace {

struct Nvrtc {
  Library library;
  FHEFORMER_IMPORT(nvrtcVersion, int(int*, int*));
  FHEFORMER_IMPORT(nvrtcCreateProgram, int(void**, const char*, const char*, int,
                                           const char* const*, const char* const*));
  FHEFORMER_IMPORT(nvrtcDestroyProgram, int(void**));
  FHEFORMER_IMPORT(nvrtcCompileProgram, int(void*, int, const char* const*));
  FHEFORMER_IMPORT(nvrtcGetProgramLogSize, int(void*, size_t*));
  FHEFORMER_IMPORT(nvrtcGetProgramLog, int(void*, char*));
  FHEFORMER_IMPORT(nvrtcGetCUBINSize, int(void*, size_t*));
  FHEFORMER_IMPORT(nvrtcGetCUBIN, int(void*, char*));
  FHEFORMER_IMPORT(nvrtcGetPTXSize, int(void*, size_t*));
  FHEFORMER_IMPORT(nvrtcGetPTX, int(void*, char*));
};

}  // namespace

std::string compile_for_cuda(const std::string& library, int architecture, CudaCode form) {
  const Nvrtc api{Library(library, "install NVIDIA's NVRTC")};
  // NVRTC opens its built-in functions by name alone, which misses a wheel's folder.
  int major = 0, minor = 0;
  api.nvrtcVersion(&major, &minor);
  const std::string builtins = library.substr(0, library.rfind('/') + 1) + "libnvrtc-builtins.so." +
                               std::to_string(major) + "." + std::to_string(minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);

  void* program = nullptr;
  if (api.nvrtcCreateProgram(&program, kernel_source(), "kernels.cu", 0, nullptr, nullptr) != 0)
    throw DeviceFault(library + " cannot start a compilation: free some memory");
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, api.nvrtcDestroyProgram);
  const auto text = [&](auto measure, auto fill) {
    size_t size = 0;
    std::string result(measure(program, &size) == 0 ? size : 0, '\0');
    return result.empty() || fill(program, result.data()) != 0 ? std::string() : result;
  };

  const bool ptx = form == CudaCode::kPtx;
  const std::string target = (ptx ? "-arch=compute_" : "-arch=sm_") + std::to_string(architecture);
  const char* options[] = {target.c_str(), "--fmad=false"};
  if (api.nvrtcCompileProgram(program, 2, options) != 0) {
    const std::string log = text(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    throw DeviceFault(library + " cannot compile for this GPU (" + log.substr(0, log.find('\0')) +
                      "): install an NVRTC that knows it");
  }
  return ptx ? text(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
             : text(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace fheformer::gpu
