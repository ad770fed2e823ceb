// The seam's operations as launches on a queue. Keys, weights and ciphertexts stay on the device.
#pragma once

#include "ckks/device.hpp"
#include "gpu/queue.hpp"

namespace fheformer::gpu {

DeviceMaker device_on(std::shared_ptr<Queue> queue);

}  // namespace fheformer::gpu
