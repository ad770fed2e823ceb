// A minimal test runner, so that building the tests needs nothing but a compiler.
#pragma once

#include <sstream>
#include <stdexcept>
#include <vector>

#include "simd/kernels.hpp"

namespace fheformer::test {

bool add_test(const char* name, void (*body)());

// The sets that this CPU runs, and the IFMA set on software multiply-adds.
std::vector<const KernelSet*> kernels_under_test();

template <class... Details>
void check(bool condition, const char* file, int line, const char* text,
           const Details&... details) {
  if (condition) return;
  std::ostringstream message;
  message << file << ':' << line << ": " << text;
  ((message << ' ' << details), ...);
  throw std::runtime_error(message.str());
}

template <class Body>
bool rejects(const Body& body) {
  try {
    body();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

}  // namespace fheformer::test

#define TEST(name)                                                  \
  void name();                                                      \
  const bool name##_added = fheformer::test::add_test(#name, name); \
  void name()

// Anything after the condition is printed if it fails.
#define CHECK(condition, ...) \
  fheformer::test::check(condition, __FILE__, __LINE__, #condition __VA_OPT__(, ) __VA_ARGS__)
