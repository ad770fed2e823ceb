#include "gpu/queue.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace fheformer::gpu {
namespace {

constexpr size_t kBatch = 128;  // launches: milliseconds on a GPU, which also bounds Ctrl-C's wait
constexpr size_t kStagingWords = size_t{1} << 20;
constexpr size_t kLeastSlab = size_t{1} << 20, kMostSlab = size_t{1} << 25;

size_t whole_steps(size_t words) {
  return std::max<size_t>((words + Pool::kStep - 1) / Pool::kStep, 1) * Pool::kStep;
}

}  // namespace

Queue::Queue(std::unique_ptr<Launcher> launcher, size_t most_words)
    : launcher_(std::move(launcher)), name_(launcher_->name()), most_words_(most_words) {}

Queue::~Queue() {
  if (fork_depth() != depth_) std::ignore = launcher_.release();  // the driver is the parent's
}

Queue::Lock Queue::usable() {
  if (fork_depth() != depth_) throw forked_fault();
  Lock lock(mutex_);
  if (!failure_.empty()) throw DeviceFault(failure_);
  return lock;
}

void Queue::call(const std::function<void()>& work) {
  try {
    work();
  } catch (const DeviceFault& fault) {
    failure_ = fault.what();
    throw;
  }
}

size_t Queue::reserved_bytes() {
  const Lock lock = usable();
  return reserved_ * sizeof(u64);
}

size_t Queue::capacity_bytes() {
  const Lock lock = usable();
  return std::min(reserved_ + launcher_->free_words(), most_words_) * sizeof(u64);
}

Block Queue::allocate(size_t words) {
  const Lock lock = usable();
  words = whole_steps(words);
  if (const Address start = pool_->take(words)) return {pool_, start, words};
  // A step is left after each slab, so that no range spans two.
  for (const size_t size :
       {std::max(words, std::clamp(reserved_ / 2, kLeastSlab, kMostSlab)), words}) {
    const size_t taken = whole_steps(size) + Pool::kStep;
    Address slab = 0;
    if (taken <= most_words_ - reserved_) call([&] { slab = launcher_->allocate(taken); });
    if (slab == 0) continue;
    reserved_ += taken;
    pool_->give(slab, taken - Pool::kStep);
    return {pool_, pool_->take(words), words};
  }
  throw DeviceFault(name_ + " ran out of memory at " + std::to_string(reserved_ >> 17) +
                    " MiB: end what else uses it, or raise FHEFORMER_DEVICE_MEMORY if that is set");
}

Block Queue::upload(std::span<const u64> words) {
  Block block = allocate(words.size());
  write(block.at(), words);
  return block;
}

// Queued kernels may still read what was at `to`, so the words wait in the staging area.
void Queue::write(Address to, std::span<const u64> words) {
  constexpr size_t kJobWords = sizeof(CopyJob) / sizeof(u64), kMost = kStagingWords / 2;
  const Lock lock = usable();
  for (size_t done = 0; done < words.size(); done += kMost) {
    const std::span<const u64> piece = words.subspan(done, std::min(kMost, words.size() - done));
    const size_t first = stage(kJobWords + piece.size());
    const CopyJob job{staging_.at(first + kJobWords), to + done, piece.size()};
    std::memcpy(&staged_[first], &job, sizeof job);
    std::ranges::copy(piece, &staged_[first + kJobWords]);
    record({Kernel::kCopy, first, 1, (piece.size() + kThreads - 1) / kThreads}, 2 * piece.size());
  }
}

void Queue::read(Address from, std::span<u64> words) {
  const Lock lock = usable();
  flush();
  call([&] { launcher_->read(from, words); });
  counts_.crossed_bytes += words.size_bytes();
  ++counts_.copies;
}

void Queue::finish() {
  const Lock lock = usable();
  flush();
  call([&] { launcher_->finish(); });
}

size_t Queue::stage(size_t words) {
  if (staged_.size() + words > staging_.words()) flush();
  if (words > staging_.words()) staging_ = allocate(std::max(words, kStagingWords));
  staged_.resize(staged_.size() + words);
  return staged_.size() - words;
}

void Queue::record(const Command& command, size_t words) {
  Counts::Row& row = counts_.kernels[static_cast<size_t>(command.kernel)];
  ++row.launches;
  row.bytes += words * sizeof(u64);
  commands_.push_back(command);
  if (commands_.size() == kBatch) flush();
}

void Queue::flush() {
  if (commands_.empty()) return;
  call([&] {
    launcher_->write(staging_.at(), staged_);
    for (const auto& [kernel, table, jobs, groups] : commands_) {
      const auto start = std::chrono::steady_clock::now();
      launcher_->launch(kernel, staging_.at(table), static_cast<std::uint32_t>(jobs), groups);
      if (!timed_) continue;
      launcher_->finish();
      counts_.kernels[static_cast<size_t>(kernel)].seconds +=
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  });
  counts_.crossed_bytes += staged_.size() * sizeof(u64);
  ++counts_.copies;
  staged_.clear();
  commands_.clear();
}

Address Queue::constant(const std::array<u64, 3>& name,
                        const std::function<std::vector<u64>()>& make) {
  const Lock lock = usable();
  if (!constants_.contains(name)) constants_.emplace(name, upload(make()));
  return constants_.at(name).at();
}

Counts Queue::take_counts() {
  const Lock lock = usable();
  return std::exchange(counts_, {});
}

void Queue::set_timed(bool timed) {
  const Lock lock = usable();
  finish();
  timed_ = timed;
}

}  // namespace fheformer::gpu
