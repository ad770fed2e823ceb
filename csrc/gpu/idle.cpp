#include <algorithm>

#include "gpu/launcher.hpp"

namespace fheformer::gpu {
namespace {

class IdleLauncher : public Launcher {
 public:
  std::string name() const override { return "no device"; }
  size_t free_words() override { return SIZE_MAX / 32; }
  Address allocate(size_t words) override { return (end_ += words) - words; }
  void write(Address /*to*/, std::span<const u64> /*words*/) override {}
  void read(Address /*from*/, std::span<u64> words) override { std::ranges::fill(words, 0); }
  void launch(Kernel /*kernel*/, Address /*table*/, std::uint32_t /*jobs*/,
              size_t /*groups*/) override {}
  void finish() override {}

 private:
  Address end_ = 32;
};

}  // namespace

std::unique_ptr<Launcher> open_idle() { return std::make_unique<IdleLauncher>(); }

}  // namespace fheformer::gpu
