// What a device must pass before it gets a request, and whether it is worth using.
#pragma once

#include "gpu/queue.hpp"
#include "simd/kernels.hpp"

namespace fheformer::gpu {

// Runs every kernel on seeded residues in a ring of 2^log_degree, from 10 to 17. Throws a
// DeviceFault that names the first operation whose bits are not the CPU's. `only` names one to run.
void self_test(const std::shared_ptr<Queue>& queue, const KernelSet& kernels, size_t threads,
               size_t log_degree, const std::string& only = "");

// The least seconds of a few key switches at N = 2^16: on the device, and on the CPU.
std::pair<double, double> time_key_switch(const std::shared_ptr<Queue>& queue,
                                          const KernelSet& kernels, size_t threads);

}  // namespace fheformer::gpu
