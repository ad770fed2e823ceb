#include "executor/evaluation.hpp"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>

namespace fheformer {
namespace {

// Rounding moves a scale off its level's by far less.
constexpr double kScaleTolerance = 1e-6;

void require_register(bool condition, size_t id, const char* fault) {
  if (!condition) throw std::invalid_argument("register " + std::to_string(id) + " " + fault);
}

}  // namespace

Evaluation::Evaluation(Executor& executor, std::vector<ConstBytes> request, size_t start,
                       std::vector<ConstBytes> carried)
    : executor_(&executor),
      context_(&executor.context()),
      program_(&executor.program()),
      request_(std::move(request)),
      carried_(std::move(carried)),
      evaluator_(*context_, *executor.keys_),
      done_(start) {
  if (program_->selector_size() != 0) {
    if (!request_.empty()) selectors_ = request_.back();
    require_size(selectors_, program_->selector_size());
    request_.pop_back();
  }
  const size_t all = program_->input_levels().size(), period = program_->packet_period();
  const size_t inputs = all - std::min(all, carried_.size());
  if (period != 0) inputs_per_blob_ = inputs_per_packet(context_->parameters, period);
  if (request_.size() != (inputs + inputs_per_blob_ - 1) / inputs_per_blob_ ||
      carried_.size() > all || (period != 0 && inputs != program_->packed_inputs()))
    throw std::invalid_argument("the number of ciphertexts is wrong");
  if (start > program_->instructions().size())
    throw std::invalid_argument("the start is past the program's end");
  // Damage must show now, and not hours later.
  for (size_t id = 0; id < inputs; id += inputs_per_blob_) read_input(id);
  measured_.seconds.resize(program_->instructions().size());
  measured_.efforts.resize(program_->instructions().size());
}

void Evaluation::run(size_t end, const std::function<void(size_t)>& progress, size_t spare_limbs) {
  const std::scoped_lock lock(executor_->running());
  if (end < done_ || end > program_->instructions().size())
    throw std::invalid_argument("the end is not among the instructions that are left");
  if (context_->device().is_queued()) spare_limbs = 0;
  Window window(*program_, done_, end, spare_limbs, measured_.seconds);
  const auto take = [&]() -> ThreadPool::Job {
    const std::scoped_lock changing(*changing_);
    const std::optional<size_t> index = window.start();
    if (!index) return {};
    return [this, &window, end, index = *index] { step(index, index + 1 == end, window); };
  };
  const auto done = [&] {
    const std::scoped_lock changing(*changing_);
    return done_;
  };
  size_t reported = done_;
  try {
    context_->ring.threads().run_jobs(take, [&] {
      while (progress && reported < done()) progress(++reported);
    });
  } catch (...) {
    std::erase_if(registers_, [this](const auto& entry) { return !is_live(entry.first); });
    throw;
  }
}

void Evaluation::step(size_t index, bool is_last, Window& window) {
  const Instruction& instruction = program_->instructions()[index];
  std::vector<Ciphertext> outputs;
  const Effort effort = ThreadPool::measure([&] {
    std::map<size_t, Ciphertext> sent;
    std::vector<const Ciphertext*> inputs;
    for (const size_t id : instruction.inputs) {
      if (is_input(id) && !sent.contains(id)) sent.emplace(id, context_->to_device(read_input(id)));
      const std::scoped_lock changing(*changing_);
      inputs.push_back(is_input(id) ? &sent.at(id) : &held(id));
    }
    outputs = executor_->execute(evaluator_, instruction, std::move(inputs), selectors_);
    if (is_last) context_->device().finish();
  });

  // Freeing waits for the pool of limbs, which the holder of a BriefMutex must not.
  std::vector<decltype(registers_)::node_type> dead;
  const std::scoped_lock changing(*changing_);
  measured_.efforts[index] = effort;
  for (size_t i = 0; i < outputs.size(); ++i)
    registers_.emplace(instruction.outputs[i], std::move(outputs[i]));
  window.finish(index);
  for (; window.retire(); ++done_) {
    const Instruction& retired = program_->instructions()[done_];
    for (const auto* ids : {&retired.inputs, &retired.outputs}) {
      for (const size_t id : *ids) {
        if (program_->registers()[id].last_use == done_) dead.push_back(registers_.extract(id));
      }
    }
  }
}

std::vector<size_t> Evaluation::live() const {
  const std::scoped_lock lock(executor_->running());
  std::vector<size_t> ids;
  for (size_t id = 0; id < program_->registers().size(); ++id) {
    if (is_live(id)) ids.push_back(id);
  }
  return ids;
}

size_t Evaluation::saved_size(size_t id) const {
  require_register(id < program_->registers().size(), id, "does not exist");
  const size_t primes = program_->registers()[id].basis.low;
  return sizeof(double) + ciphertext_size(context_->parameters, primes, false);
}

void Evaluation::save(size_t id, Bytes out) const {
  const std::scoped_lock lock(executor_->running());
  require_size(out, saved_size(id));
  const Ciphertext& value = held(id);
  std::memcpy(out.data(), &value.scale, sizeof(double));
  write_ciphertext(*context_, value, program_->registers()[id].basis.low,
                   out.subspan(sizeof(double)));
}

void Evaluation::drop(size_t id) {
  const std::scoped_lock lock(executor_->running());
  registers_.erase(id);
}

void Evaluation::restore(size_t id, ConstBytes in) {
  const std::scoped_lock lock(executor_->running());
  require_size(in, saved_size(id));
  require_register(is_live(id), id, "is not live");
  registers_[id] = context_->to_device(read_saved(id, in));
}

Ciphertext Evaluation::read_saved(size_t id, ConstBytes in) const {
  require_size(in, saved_size(id));
  const Register& wanted = program_->registers()[id];
  Ciphertext value =
      read_ciphertext(*context_, wanted.basis.low, false, in.subspan(sizeof(double)));
  const double scale = wanted.shape ? wanted.shape->scale(context_->parameters) : value.scale;
  std::memcpy(&value.scale, in.data(), sizeof(double));
  require_register(std::abs(value.scale / scale - 1) < kScaleTolerance, id, "has the wrong scale");
  return value;
}

size_t Evaluation::output_size(size_t index) const {
  const Register& output = program_->registers()[program_->outputs().at(index)];
  if (output.is_label) return label_size(context_->parameters);
  const auto& shape = output.shape;
  return shape ? shape->bytes(context_->parameters)
               : ciphertext_size(context_->parameters, kResponsePrimes, false);
}

void Evaluation::write_output(size_t index, Bytes out) const {
  const std::scoped_lock lock(executor_->running());
  require_size(out, output_size(index));
  const size_t id = program_->outputs()[index];
  if (const auto& shape = program_->registers()[id].shape) {
    write_shrunk(*context_, held(id), *shape, out);
  } else if (program_->registers()[id].is_label) {
    write_label(*context_, held(id), out);
  } else if (is_input(id)) {
    write_ciphertext(*context_, read_input(id), kResponsePrimes, out);
  } else {
    write_ciphertext(*context_, held(id), kResponsePrimes, out);
  }
}

Evaluation::Measurement Evaluation::measurement() const {
  const std::scoped_lock lock(executor_->running());
  return {measured_.seconds, evaluator_.key_switches(), measured_.efforts};
}

bool Evaluation::is_live(size_t id) const {
  const Register& entry = program_->registers()[id];
  return !is_input(id) && entry.writer < done_ && done_ <= entry.last_use;
}

Ciphertext Evaluation::read_input(size_t id) const {
  const size_t sent = program_->input_levels().size() - carried_.size();
  if (id >= sent) return read_saved(id, carried_[id - sent]);
  Ciphertext x = read_ciphertext(*context_, program_->registers()[id].basis.low, true,
                                 request_[id / inputs_per_blob_]);
  if (program_->packet_period() != 0) return select_pair(*context_, x, id % inputs_per_blob_ / 2);
  x.seed.reset();  // a response has room for the mask itself
  return x;
}

const Ciphertext& Evaluation::held(size_t id) const {
  const auto found = registers_.find(id);
  require_register(found != registers_.end(), id, "is not in memory");
  return found->second;
}

}  // namespace fheformer
