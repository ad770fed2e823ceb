// Launches through OpenCL 1.2. Its kernels cannot follow pointers between buffers, so the whole
// heap is one buffer.
#include <algorithm>
#include <cstdint>

#include "gpu/library.hpp"
#include "ring/forks.hpp"

namespace fheformer::gpu {
namespace {

struct OpenCl {
  using Notify = void(const char*, const void*, size_t, void*);
  static constexpr u64 kGpu = 4, kAnyType = 0xffffffff, kReadWrite = 1;
  static constexpr unsigned kGroupSize = 0x1004, kLargestBuffer = 0x1010, kMemory = 0x101f,
                            kName = 0x102b, kDoubles = 0x1032, kSharesHostMemory = 0x1035,
                            kBuildLog = 0x1183;

  Library library{"libOpenCL.so.1", "install the OpenCL driver of your GPU"};
  FHEFORMER_IMPORT(clGetPlatformIDs, int(unsigned, void**, unsigned*));
  FHEFORMER_IMPORT(clGetDeviceIDs, int(void*, u64, unsigned, void**, unsigned*));
  FHEFORMER_IMPORT(clGetDeviceInfo, int(void*, unsigned, size_t, void*, size_t*));
  FHEFORMER_IMPORT(clCreateContext,
                   void*(const std::intptr_t*, unsigned, void* const*, Notify*, void*, int*));
  FHEFORMER_IMPORT(clCreateCommandQueue, void*(void*, void*, u64, int*));
  FHEFORMER_IMPORT(clCreateBuffer, void*(void*, u64, size_t, void*, int*));
  FHEFORMER_IMPORT(clCreateProgramWithSource,
                   void*(void*, unsigned, const char**, const size_t*, int*));
  FHEFORMER_IMPORT(clBuildProgram,
                   int(void*, unsigned, void* const*, const char*, void (*)(void*, void*), void*));
  FHEFORMER_IMPORT(clGetProgramBuildInfo, int(void*, void*, unsigned, size_t, void*, size_t*));
  FHEFORMER_IMPORT(clCreateKernel, void*(void*, const char*, int*));
  FHEFORMER_IMPORT(clSetKernelArg, int(void*, unsigned, size_t, const void*));
  FHEFORMER_IMPORT(clEnqueueWriteBuffer, int(void*, void*, unsigned, size_t, size_t, const void*,
                                             unsigned, void* const*, void**));
  FHEFORMER_IMPORT(clEnqueueReadBuffer, int(void*, void*, unsigned, size_t, size_t, void*, unsigned,
                                            void* const*, void**));
  FHEFORMER_IMPORT(clEnqueueNDRangeKernel, int(void*, void*, unsigned, const size_t*, const size_t*,
                                               const size_t*, unsigned, void* const*, void**));
  FHEFORMER_IMPORT(clFlush, int(void*));
  FHEFORMER_IMPORT(clFinish, int(void*));
  FHEFORMER_IMPORT(clReleaseKernel, int(void*));
  FHEFORMER_IMPORT(clReleaseProgram, int(void*));
  FHEFORMER_IMPORT(clReleaseMemObject, int(void*));
  FHEFORMER_IMPORT(clReleaseCommandQueue, int(void*));
  FHEFORMER_IMPORT(clReleaseContext, int(void*));
};

void check_opencl(int status, const char* task) {
  constexpr int kNoBuffer = -4, kNoResources = -5, kNoHostMemory = -6;
  if (status == 0) return;
  const bool full = status == kNoBuffer || status == kNoResources || status == kNoHostMemory;
  throw DeviceFault(std::string("OpenCL could not ") + task + " (error " + std::to_string(status) +
                    (full ? "): free the device's memory, or lower FHEFORMER_DEVICE_MEMORY"
                          : "): check the device with clinfo"));
}

class OpenClLauncher : public Launcher {
 public:
  OpenClLauncher(bool only_gpus, size_t most_words)
      : device_(choose(only_gpus ? OpenCl::kGpu : OpenCl::kAnyType)),
        // The rest is left to the driver, and to a screen.
        words_(std::min<size_t>({most_words, number(device_, OpenCl::kLargestBuffer) / 8,
                                 number(device_, OpenCl::kMemory) / 10})) {
    const char* source = kernel_source();
    context_ = make(api_.clCreateContext, api_.clReleaseContext, "open the device", nullptr, 1U,
                    &device_, nullptr, nullptr);
    queue_ = make(api_.clCreateCommandQueue, api_.clReleaseCommandQueue, "open the device",
                  context_.get(), device_, u64{0});
    program_ = make(api_.clCreateProgramWithSource, api_.clReleaseProgram, "read the kernels",
                    context_.get(), 1U, &source, nullptr);
    if (api_.clBuildProgram(program_.get(), 1, &device_, "-cl-std=CL1.2", nullptr, nullptr) != 0) {
      throw DeviceFault(
          "OpenCL could not compile the kernels (" +
          text(api_.clGetProgramBuildInfo, program_.get(), device_, OpenCl::kBuildLog) +
          "): report this bug");
    }
    heap_ = make(api_.clCreateBuffer, api_.clReleaseMemObject, "take memory", context_.get(),
                 OpenCl::kReadWrite, words_ * sizeof(u64), nullptr);
    for (const char* name : kKernelNames) {
      kernels_.push_back(
          make(api_.clCreateKernel, api_.clReleaseKernel, "find a kernel", program_.get(), name));
      set(kernels_.back().get(), 0, heap_.get());
    }
  }
  ~OpenClLauncher() override { api_.clFinish(queue_.get()); }

  std::string name() const override { return text(api_.clGetDeviceInfo, device_, OpenCl::kName); }
  size_t free_words() override { return words_ - std::min(end_, words_); }
  Address allocate(size_t words) override {
    return words > free_words() ? 0 : (end_ += words) - words;
  }

  void write(Address to, std::span<const u64> words) override {
    check_opencl(api_.clEnqueueWriteBuffer(queue_.get(), heap_.get(), 1, to * sizeof(u64),
                                           words.size_bytes(), words.data(), 0, nullptr, nullptr),
                 "copy to the device");
  }

  void read(Address from, std::span<u64> words) override {
    check_opencl(api_.clEnqueueReadBuffer(queue_.get(), heap_.get(), 1, from * sizeof(u64),
                                          words.size_bytes(), words.data(), 0, nullptr, nullptr),
                 "copy from the device");
  }

  void launch(Kernel kernel, Address table, std::uint32_t jobs, size_t groups) override {
    void* handle = kernels_[static_cast<size_t>(kernel)].get();
    const size_t group = kThreads, all = groups * group;
    set(handle, 1, table);
    set(handle, 2, jobs);
    check_opencl(api_.clEnqueueNDRangeKernel(queue_.get(), handle, 1, nullptr, &all, &group, 0,
                                             nullptr, nullptr),
                 "launch a kernel");
    check_opencl(api_.clFlush(queue_.get()), "launch a kernel");
  }

  void finish() override { check_opencl(api_.clFinish(queue_.get()), "finish its work"); }

 private:
  using Handle = std::shared_ptr<void>;

  template <class Create, class... Arguments>
  static Handle make(Create create, int (*release)(void*), const char* task,
                     Arguments... arguments) {
    int status = 0;
    void* made = create(arguments..., &status);
    check_opencl(status, task);
    return {made, release};
  }

  template <class Query, class... Arguments>
  static std::string text(Query query, Arguments... arguments) {
    size_t size = 0;
    query(arguments..., 0, nullptr, &size);
    std::string result(size, '\0');
    query(arguments..., size, result.data(), nullptr);
    return result.substr(0, result.find('\0'));
  }

  template <class Value>
  void set(void* kernel, unsigned index, Value value) const {
    check_opencl(api_.clSetKernelArg(kernel, index, sizeof(Value), static_cast<void*>(&value)),
                 "set a kernel up");
  }

  // 0 if the device does not say.
  u64 number(void* device, unsigned property) const {
    u64 value = 0;
    api_.clGetDeviceInfo(device, property, sizeof value, &value, nullptr);
    return value;
  }

  void* choose(u64 type) const {
    static const size_t first_depth = fork_depth();
    if (fork_depth() != first_depth) throw forked_fault();
    constexpr unsigned kMost = 64;
    void *platforms[kMost], *devices[kMost], *best = nullptr;
    unsigned platform_count = 0, device_count = 0;
    const auto rank = [&](void* device) {
      return std::pair(number(device, OpenCl::kSharesHostMemory) == 0,
                       number(device, OpenCl::kMemory));
    };
    if (api_.clGetPlatformIDs(kMost, platforms, &platform_count) != 0) platform_count = 0;
    for (void* platform : std::span(platforms, std::min(platform_count, kMost))) {
      if (api_.clGetDeviceIDs(platform, type, kMost, devices, &device_count) != 0) continue;
      for (void* device : std::span(devices, std::min(device_count, kMost))) {
        const bool suits =
            number(device, OpenCl::kDoubles) != 0 && number(device, OpenCl::kGroupSize) >= kThreads;
        if (suits && (best == nullptr || rank(device) > rank(best))) best = device;
      }
    }
    if (best != nullptr) return best;
    throw DeviceMissing(
        "OpenCL has no device with doubles and groups of 256 threads: install your GPU's driver");
  }

  OpenCl api_;
  void* device_;
  size_t words_, end_ = 32;
  Handle context_, queue_, program_, heap_;
  std::vector<Handle> kernels_;
};

}  // namespace

std::unique_ptr<Launcher> open_opencl(bool only_gpus, size_t most_words) {
  return std::make_unique<OpenClLauncher>(only_gpus, most_words);
}

}  // namespace fheformer::gpu
