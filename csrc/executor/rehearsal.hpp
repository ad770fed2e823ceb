// Programs with no keys and no request, to count or time a GPU's work. No kernel's time or
// memory depends on the residues, which here mean nothing.
#pragma once

#include "executor/program.hpp"

namespace fheformer {

// Makes the keys ready and runs each program in turn, as one server would, and calls `pause` after
// each of those steps. Of tables, labels and embeddings, only the CKKS part runs.
void rehearse(const Context& context, std::span<const Program* const> programs,
              const std::function<void()>& pause);

}  // namespace fheformer
