// One device's work, in order. Launches are recorded with their jobs, and sent in batches behind a
// single copy, so the host prepares one batch while the device runs the last.
#pragma once

#include <cstring>
#include <functional>
#include <mutex>

#include "gpu/pool.hpp"

namespace fheformer::gpu {

// The jobs of one launch.
template <class Job>
struct Jobs {
  std::vector<Job> each = {};
  std::vector<u64> lists = {};
  // That they read and write, as if the device had no cache between its groups.
  size_t words = 0;

  void list(std::initializer_list<u64> more) { lists.insert(lists.end(), more); }
};

struct Counts {
  struct Row {
    size_t launches = 0, bytes = 0;
    double seconds = 0;  // only while the queue is timed
  };
  std::array<Row, kKernelNames.size()> kernels;
  size_t crossed_bytes = 0;  // between the host and the device
  size_t copies = 0;
};

// Any thread may call it. Once the device has failed, every call throws, since what was queued is
// lost. A full device is no such failure.
class Queue {
 public:
  explicit Queue(std::unique_ptr<Launcher> launcher, size_t most_words = SIZE_MAX);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  const std::string& name() const { return name_; }
  // What the pool has taken from the device, and the most that it could have.
  size_t reserved_bytes();
  size_t capacity_bytes();

  Block allocate(size_t words);
  Block upload(std::span<const u64> words);
  void write(Address to, std::span<const u64> words);
  void read(Address from, std::span<u64> words);
  void finish();

  template <class Job>
  void launch(Kernel kernel, const Jobs<Job>& jobs, size_t groups_each) {
    static_assert(sizeof(Job) % sizeof(u64) == 0);
    if (jobs.each.empty()) return;
    const Lock lock = usable();
    const size_t size = jobs.each.size() * sizeof(Job) / sizeof(u64);
    const size_t first = stage(size + jobs.lists.size());
    std::memcpy(&staged_[first], jobs.each.data(), size * sizeof(u64));
    std::ranges::copy(jobs.lists, staged_.data() + first + size);
    record({kernel, first, jobs.each.size(), jobs.each.size() * groups_each}, jobs.words);
  }

  // A table that every context on this device shares, made on first use.
  Address constant(const std::array<u64, 3>& name, const std::function<std::vector<u64>()>& make);

  // Since the last call.
  Counts take_counts();
  // While timed, it waits for each launch.
  void set_timed(bool timed);

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;
  struct Command {
    Kernel kernel;
    size_t table, jobs, groups;
  };

  Lock usable();
  size_t stage(size_t words);
  void record(const Command& command, size_t words);
  void flush();
  void call(const std::function<void()>& work);

  std::unique_ptr<Launcher> launcher_;
  std::string name_, failure_;
  size_t depth_ = fork_depth(), most_words_, reserved_ = 0;
  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
  std::recursive_mutex mutex_;
  Block staging_;
  std::vector<u64> staged_;
  std::vector<Command> commands_;
  std::map<std::array<u64, 3>, Block> constants_;
  Counts counts_;
  bool timed_ = false;
};

}  // namespace fheformer::gpu
