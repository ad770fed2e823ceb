// The little that differs between CUDA and OpenCL on the host: memory, copies and launches.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "simd/modulus.hpp"

namespace fheformer::gpu {

#include "gpu/kernels/jobs.h"

using Address = u64;

enum class Kernel : std::uint8_t {
  kCopy,
  kAdd,
  kForward,
  kInverse,
  kConvert,
  kSwitchKey,
  kExpand,
  kCombine,
  kSumRows,
  kEncode,
};
inline constexpr std::array kKernelNames{"copy",       "add",    "forward", "inverse",  "convert",
                                         "switch_key", "expand", "combine", "sum_rows", "encode"};

// All of kernels/, as one text.
const char* kernel_source();

// The device cannot be opened, has failed, or is full.
struct DeviceFault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline DeviceFault forked_fault() {
  return DeviceFault(
      "its driver was started before a fork, which it cannot survive: spawn the process");
}

// There is no such driver, or it has no device.
struct DeviceMissing : DeviceFault {
  using DeviceFault::DeviceFault;
};

// Calls take effect in their order. They come from one thread at a time, but not always the same.
class Launcher {
 public:
  Launcher() = default;
  virtual ~Launcher() = default;
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  virtual std::string name() const = 0;
  virtual size_t free_words() = 0;
  // A multiple of 32, which is held until the launcher ends; or 0 if there is no room.
  virtual Address allocate(size_t words) = 0;
  // These two wait for all earlier launches.
  virtual void write(Address to, std::span<const u64> words) = 0;
  virtual void read(Address from, std::span<u64> words) = 0;
  virtual void launch(Kernel kernel, Address table, std::uint32_t jobs, size_t groups) = 0;
  virtual void finish() = 0;
};

// The first device that CUDA_VISIBLE_DEVICES shows, with the first of these NVRTC libraries that
// suits its driver.
std::unique_ptr<Launcher> open_cuda(const std::vector<std::string>& compilers);
// The largest device with doubles, and with memory of its own if any has that.
// It takes its memory at once.
std::unique_ptr<Launcher> open_opencl(bool only_gpus, size_t most_words);
// Runs nothing and reads zeros, so that a queue can count what a real device would do.
std::unique_ptr<Launcher> open_idle();

}  // namespace fheformer::gpu
