// The inner sums of a linear transform on a device. All baby rotations of all inputs take one
// launch, and all sums another, for as many primes at a time as fit a fixed scratch.
#pragma once

#include "gpu/plaintexts.hpp"

namespace fheformer::gpu {

std::vector<Pair> sum_baby_steps(const DeviceRing& ring, const BabySteps& steps,
                                 const Plaintexts& diagonals);

}  // namespace fheformer::gpu
