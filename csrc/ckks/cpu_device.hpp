// The device that is this process: fused loops over a few limbs at a time, which stay in cache.
#pragma once

#include "ckks/device.hpp"

namespace fheformer {

// Both must outlive it.
std::unique_ptr<Device> make_cpu_device(const Ring& ring, const Encoder& encoder);

}  // namespace fheformer
