// Runs every test, or those whose name contains the first argument.
#include <iostream>
#include <map>
#include <string>

#include "tests/check.hpp"

namespace {

std::map<std::string, void (*)()>& tests() {
  static std::map<std::string, void (*)()> all;
  return all;
}

}  // namespace

bool fheformer::test::add_test(const char* name, void (*body)()) {
  return tests().emplace(name, body).second;
}

int main(int argc, char** argv) {
  int passed = 0, failed = 0;
  for (const auto& [name, body] : tests()) {
    if (argc > 1 && name.find(argv[1]) == std::string::npos) continue;
    try {
      body();
      ++passed;
    } catch (const std::exception& error) {
      std::cout << "FAILED " << name << ": " << error.what() << '\n';
      ++failed;
    }
  }
  std::cout << "native: " << passed << " passed, " << failed << " failed\n";
  return failed == 0 && passed > 0 ? 0 : 1;
}
