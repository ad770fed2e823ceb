// A libcuda.so.1 for tests, built against NVIDIA's own header. It holds its caller to the driver's
// rules, and runs the kernels through OpenCL. It is no evidence of how a real GPU behaves.
//
// MOCK_CUDA_FAILS_AT is the launch from which every call fails, MOCK_CUDA_SKIPS a kernel that does
// nothing, and MOCK_CUDA_MIB the memory.
#include <cuda.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "gpu/opencl.cpp"
#include "ring/forks.cpp"
#include "source.hpp"

namespace {

using namespace fheformer;

constexpr CUdeviceptr kBase = CUdeviceptr{0x7f} << 40;

size_t setting(const char* name, size_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoul(text) : otherwise;
}

struct Driver {
  std::unique_ptr<gpu::Launcher> launcher =
      gpu::open_opencl(false, setting("MOCK_CUDA_MIB", 4096) << 17);
  std::map<CUdeviceptr, size_t> allocations;
  size_t launches = 0, fails_at = setting("MOCK_CUDA_FAILS_AT", SIZE_MAX);
};
Driver* driver = nullptr;
thread_local std::vector<CUcontext> contexts;
const auto kContext = reinterpret_cast<CUcontext>(&driver);

template <class Work>
CUresult guarded(bool valid, const Work& work) {
  if (contexts.empty() || contexts.back() != kContext) return CUDA_ERROR_INVALID_CONTEXT;
  if (driver->launches >= driver->fails_at) return CUDA_ERROR_ECC_UNCORRECTABLE;
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  work();
  return CUDA_SUCCESS;
}

bool allocated(CUdeviceptr start, size_t bytes) {
  auto found = driver->allocations.upper_bound(start);
  if (found == driver->allocations.begin()) return false;
  --found;
  return start + bytes <= found->first + found->second;
}

}  // namespace

CUresult cuInit(unsigned flags) {
  if (driver == nullptr) driver = new Driver;
  return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// NVRTC asks the driver for its cache of compiled code through this.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_ECC_UNCORRECTABLE ? "uncorrectable ECC error" : "a broken rule";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 7;
  return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::strncpy(name, "Mock GPU", size);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  const bool major = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  *value = major ? 9 : 0;
  return major || which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? CUDA_SUCCESS
                                                                        : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = kContext;
  return device == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return guarded(stream == nullptr, [] { driver->launcher->finish(); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return guarded(std::memcmp(image, "\177ELF", 4) == 0,
                 [&] { *module = reinterpret_cast<CUmodule>(driver); });
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  const auto* found = std::ranges::find(gpu::kKernelNames, std::string(name));
  return guarded(found != gpu::kKernelNames.end(), [&] {
    *function = reinterpret_cast<CUfunction>(const_cast<const char**>(found));
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* all) {
  return guarded(true, [&] { *free = *all = 8 * driver->launcher->free_words(); });
}

// The first one stands for the start of OpenCL's buffer, which that launcher never hands out.
CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  if (bytes / 8 > driver->launcher->free_words()) return CUDA_ERROR_OUT_OF_MEMORY;
  return guarded(bytes != 0, [&] {
    *pointer =
        kBase + (driver->allocations.empty() ? 0 : 8 * driver->launcher->allocate(bytes / 8));
    driver->allocations[*pointer] = bytes;
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return guarded(driver->allocations.erase(pointer) == 1, [] {});
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return guarded(allocated(to, bytes), [&] {
    driver->launcher->write((to - kBase) / 8, {static_cast<const u64*>(from), bytes / 8});
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return guarded(allocated(from, bytes), [&] {
    driver->launcher->read((from - kBase) / 8, {static_cast<u64*>(to), bytes / 8});
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned groups, unsigned y, unsigned z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void** arguments, void** extra) {
  const bool valid = groups != 0 && y * z * threads_y * threads_z == 1 && threads == 256 &&
                     shared == 0 && stream == nullptr && extra == nullptr &&
                     *static_cast<CUdeviceptr*>(arguments[0]) == kBase;
  return guarded(valid, [&] {
    ++driver->launches;
    const char* const* name = reinterpret_cast<const char**>(function);
    const char* skipped = std::getenv("MOCK_CUDA_SKIPS");
    if (skipped != nullptr && std::strcmp(skipped, *name) == 0) return;
    driver->launcher->launch(static_cast<gpu::Kernel>(name - gpu::kKernelNames.data()),
                             *static_cast<u64*>(arguments[1]),
                             *static_cast<unsigned*>(arguments[2]), groups);
  });
}
