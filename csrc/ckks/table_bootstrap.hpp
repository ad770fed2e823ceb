// A bootstrap with a look-up table in its middle. Once the slots are coefficients on q0, they go
// through LEAF's functional bootstrap (bfv/look_up.hpp), and the modulus raise takes them back.
#pragma once

#include "bfv/look_up.hpp"
#include "ckks/bootstrap.hpp"

namespace fheformer {

// The least power of two at which EvalMod keeps its precision.
inline constexpr double kTableAmplitude = 8;

void plan_table_keys(KeyPlan& plan, const Parameters& parameters);

// For one or two ciphertexts of real slots, which repeat with the bootstrapper's period. A slot x
// reads the entry at 65537 * x, plus noise, modulo 65537. An entry e comes out at `level` as
// kTableAmplitude * sin(2 pi e / 65537), so a table that holds arcsines needs no headroom.
std::vector<Ciphertext> look_up(const Evaluator& evaluator, const Bootstrapper& bootstrapper,
                                const bfv::LookUp& tables,
                                std::span<const Ciphertext* const> inputs,
                                const std::vector<u64>& table, size_t level);

}  // namespace fheformer
