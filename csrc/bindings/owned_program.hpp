// What Python knows as a Program.
#pragma once

#include "bindings/bindings.hpp"
#include "executor/program.hpp"

namespace fheformer::bindings {

// The program reads its tables in place, so they are held with it.
struct OwnedProgram {
  std::vector<py::object> arrays;
  Program program;
};

}  // namespace fheformer::bindings
