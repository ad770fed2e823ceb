// What a device holds in its own memory. Only that device can read it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace fheformer {

struct Resident {
  virtual ~Resident() = default;
};

// Devices' copies of something that never changes. They live as long as it does.
class DeviceCopies {
 public:
  // `make` returns a shared pointer to a `Copy`, which must keep `device` alive.
  template <class Copy, class Make>
  const Copy& on(const void* device, const Make& make) const {
    const std::scoped_lock lock(state_->mutex);
    std::shared_ptr<Resident>& copy = state_->copies[device];
    if (!copy) copy = make();
    return static_cast<const Copy&>(*copy);
  }

 private:
  struct State {
    std::mutex mutex;
    std::map<const void*, std::shared_ptr<Resident>> copies;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace fheformer
