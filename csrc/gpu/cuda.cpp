// Launches through CUDA's driver API, on the default stream of the device's primary context.
#include "gpu/library.hpp"
#include "gpu/nvrtc.hpp"
#include "ring/forks.hpp"

namespace fheformer::gpu {
namespace {

using DevicePointer = unsigned long long;

struct Cuda {
  static constexpr int kOutOfMemory = 2, kNoDevice = 100, kMajorVersion = 75, kMinorVersion = 76;

  Library library{"libcuda.so.1", "install NVIDIA's driver"};
  FHEFORMER_IMPORT(cuInit, int(unsigned));
  FHEFORMER_IMPORT(cuGetErrorString, int(int, const char**));
  FHEFORMER_IMPORT(cuDeviceGet, int(int*, int));
  FHEFORMER_IMPORT(cuDeviceGetName, int(char*, int, int));
  FHEFORMER_IMPORT(cuDeviceGetAttribute, int(int*, int, int));
  FHEFORMER_IMPORT(cuDevicePrimaryCtxRetain, int(void**, int));
  FHEFORMER_IMPORT(cuDevicePrimaryCtxRelease_v2, int(int));
  FHEFORMER_IMPORT(cuCtxPushCurrent_v2, int(void*));
  FHEFORMER_IMPORT(cuCtxPopCurrent_v2, int(void**));
  FHEFORMER_IMPORT(cuStreamSynchronize, int(void*));
  FHEFORMER_IMPORT(cuModuleLoadData, int(void**, const void*));
  FHEFORMER_IMPORT(cuModuleUnload, int(void*));
  FHEFORMER_IMPORT(cuModuleGetFunction, int(void**, void*, const char*));
  FHEFORMER_IMPORT(cuMemGetInfo_v2, int(size_t*, size_t*));
  FHEFORMER_IMPORT(cuMemAlloc_v2, int(DevicePointer*, size_t));
  FHEFORMER_IMPORT(cuMemFree_v2, int(DevicePointer));
  FHEFORMER_IMPORT(cuMemcpyHtoD_v2, int(DevicePointer, const void*, size_t));
  FHEFORMER_IMPORT(cuMemcpyDtoH_v2, int(void*, DevicePointer, size_t));
  FHEFORMER_IMPORT(cuLaunchKernel, int(void*, unsigned, unsigned, unsigned, unsigned, unsigned,
                                       unsigned, unsigned, void*, void**, void**));
};

class CudaLauncher : public Launcher {
 public:
  ~CudaLauncher() override {
    if (context_ == nullptr) return;
    in_context([&] {
      api_.cuStreamSynchronize(nullptr);
      for (const DevicePointer slab : slabs_) api_.cuMemFree_v2(slab);
      return module_ == nullptr ? 0 : api_.cuModuleUnload(module_);
    });
    api_.cuDevicePrimaryCtxRelease_v2(device_);
  }

  void open(const std::vector<std::string>& compilers) {
    static const size_t first_depth = fork_depth();
    if (fork_depth() != first_depth) throw forked_fault();
    const int started = api_.cuInit(0);
    if (started == Cuda::kNoDevice)
      throw DeviceMissing("CUDA finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");
    check(started, "start");
    check(api_.cuDeviceGet(&device_, 0), "find a GPU");
    char name[256] = {};
    int major = 0, minor = 0;
    check(api_.cuDeviceGetName(name, sizeof name - 1, device_), "name the GPU");
    check(api_.cuDeviceGetAttribute(&major, Cuda::kMajorVersion, device_), "describe the GPU");
    check(api_.cuDeviceGetAttribute(&minor, Cuda::kMinorVersion, device_), "describe the GPU");
    check(api_.cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU");
    name_ = name;
    load(compilers, 10 * major + minor);
    for (size_t k = 0; k < kKernelNames.size(); ++k) {
      run("find a kernel",
          [&] { return api_.cuModuleGetFunction(&kernels_[k], module_, kKernelNames[k]); });
    }
    allocate(32);  // the heap's start, so that no other address is 0
    if (slabs_.empty()) check(Cuda::kOutOfMemory, "take memory");
  }

  std::string name() const override { return name_; }

  size_t free_words() override {
    size_t free = 0, all = 0;
    run("measure its memory", [&] { return api_.cuMemGetInfo_v2(&free, &all); });
    return free / sizeof(u64);
  }

  Address allocate(size_t words) override {
    DevicePointer slab = 0;
    const int status = in_context([&] { return api_.cuMemAlloc_v2(&slab, words * sizeof(u64)); });
    if (status == Cuda::kOutOfMemory) return 0;
    check(status, "take memory");
    slabs_.push_back(slab);
    return static_cast<Address>(static_cast<i64>(slab - slabs_[0]) / 8);  // it may lie before
  }

  void write(Address to, std::span<const u64> words) override {
    run("copy to the GPU",
        [&] { return api_.cuMemcpyHtoD_v2(pointer(to), words.data(), words.size_bytes()); });
  }

  void read(Address from, std::span<u64> words) override {
    run("copy from the GPU",
        [&] { return api_.cuMemcpyDtoH_v2(words.data(), pointer(from), words.size_bytes()); });
  }

  void launch(Kernel kernel, Address table, std::uint32_t jobs, size_t groups) override {
    void* arguments[] = {slabs_.data(), &table, &jobs};
    run("launch a kernel", [&] {
      return api_.cuLaunchKernel(kernels_[static_cast<size_t>(kernel)],
                                 static_cast<unsigned>(groups), 1, 1, kThreads, 1, 1, 0, nullptr,
                                 arguments, nullptr);
    });
  }

  void finish() override {
    run("finish its work", [&] { return api_.cuStreamSynchronize(nullptr); });
  }

 private:
  DevicePointer pointer(Address address) const { return slabs_[0] + address * sizeof(u64); }

  std::string reason(int status) const {
    const char* text = nullptr;
    api_.cuGetErrorString(status, &text);
    return text != nullptr ? text : std::to_string(status);
  }

  void check(int status, const char* task) const {
    if (status == 0) return;
    throw DeviceFault(std::string("CUDA could not ") + task + " (" + reason(status) +
                      "): check it with nvidia-smi");
  }

  // A thread may have a context of its own, such as PyTorch's on another GPU.
  template <class Call>
  int in_context(const Call& call) const {
    if (const int status = api_.cuCtxPushCurrent_v2(context_); status != 0) return status;
    const int status = call();
    void* popped = nullptr;
    api_.cuCtxPopCurrent_v2(&popped);
    return status;
  }

  template <class Call>
  void run(const char* task, const Call& call) const {
    check(in_context(call), task);
  }

  // A driver refuses the code of a later major version, and NVRTC a GPU that it does not know.
  void load(const std::vector<std::string>& compilers, int architecture) {
    std::string first;
    for (const std::string& compiler : compilers) {
      try {
        const std::string code = compile_for_cuda(compiler, architecture, CudaCode::kMachine);
        const int status = in_context([&] { return api_.cuModuleLoadData(&module_, code.data()); });
        if (status == 0) return;
        if (status == Cuda::kOutOfMemory) check(status, "load the kernels");
        throw DeviceFault("the driver refuses what " + compiler + " compiles (" + reason(status) +
                          "): update it, or install the NVRTC of its CUDA version");
      } catch (const DeviceFault& fault) {
        if (first.empty()) first = fault.what();
        module_ = nullptr;
      }
    }
    throw DeviceFault(first);
  }

  Cuda api_;
  std::string name_;
  int device_ = 0;
  void *context_ = nullptr, *module_ = nullptr;
  std::array<void*, kKernelNames.size()> kernels_{};
  std::vector<DevicePointer> slabs_;
};

}  // namespace

std::unique_ptr<Launcher> open_cuda(const std::vector<std::string>& compilers) {
  auto launcher = std::make_unique<CudaLauncher>();
  launcher->open(compilers);
  return launcher;
}

}  // namespace fheformer::gpu
