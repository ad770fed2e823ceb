// A vendor's library, found at run time so that one build serves machines with and without it.
#pragma once

#include <dlfcn.h>

#include "gpu/launcher.hpp"

namespace fheformer::gpu {

// It is never unloaded, since drivers keep threads of their own.
class Library {
 public:
  Library(const std::string& file, const std::string& remedy)
      : file_(file), handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw DeviceMissing(file + " cannot be loaded: " + remedy);
  }

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) throw DeviceFault(file_ + " is too old to have " + name + ": update it");
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  std::string file_;
  void* handle_;
};

// A member of a struct that has a `library`. tests/test_gpu.py holds each type to its header.
#define FHEFORMER_IMPORT(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = library.find<__VA_ARGS__>(#name)

}  // namespace fheformer::gpu
