#include "batch/native.hpp"

#include <atomic>
#include <chrono>
#include <cstring>

#include "search/workspace.hpp"

namespace sbs {
namespace {

using Clock = std::chrono::steady_clock;

static_assert(SBS_FLOAT16 == int(DType::float16) && SBS_BFLOAT16 == int(DType::bfloat16) &&
              SBS_FLOAT32 == int(DType::float32) && SBS_FLOAT64 == int(DType::float64));

// One call of a step, which may run a search of its own.
class RunningStep {
 public:
  static inline thread_local RunningStep* innermost = nullptr;

  RunningStep() : outer_(std::exchange(innermost, this)) {}
  ~RunningStep() { innermost = outer_; }

  std::exception_ptr error;

 private:
  RunningStep* outer_;
};

class Interruption {
 public:
  explicit Interruption(const std::function<bool()>& interrupted) : interrupted_(interrupted) {}

  bool happened() const { return happened_; }

  // For the calling thread only. Asking takes the GIL, so it is done seldom.
  void poll() {
    if (happened_ || Clock::now() - asked_ < std::chrono::milliseconds(50)) return;
    happened_ = interrupted_();
    asked_ = Clock::now();
  }

 private:
  const std::function<bool()>& interrupted_;
  Clock::time_point asked_ = Clock::now();
  std::atomic<bool> happened_ = false;
};

// One thread's side of the conversation with the callback.
class Caller {
 public:
  Lockstep lockstep;

  void start(const Inputs& inputs, const NativeRun& run, std::size_t input) {
    lockstep.start(inputs, input, input + 1);
    state_size_ = run.state_size;
    states_.assign(run.states + input * state_size_, run.states + (input + 1) * state_size_);
    input_ = input;
  }

  Logits call(const sbs_native_step& step, GroupSpan group) {
    const std::size_t rows = lockstep.rows().size(), size = step.vocab_size;
    const auto dtype = static_cast<DType>(step.dtype);
    const std::size_t row_bytes = size * item_size(dtype);
    if (step.needs_tokens) {
      lockstep.write_tokens(group, tokens_.room_for(rows * lockstep.depth() + 1));
    }
    move_states(rows);
    done_.assign(rows, 0);
    char error[SBS_ERROR_SIZE];
    error[0] = '\0';

    sbs_call call{static_cast<std::int64_t>(rows),
                  static_cast<std::int64_t>(lockstep.depth()),
                  static_cast<std::int64_t>(input_),
                  lockstep.rows().last.begin(),
                  lockstep.rows().parents.begin(),
                  tokens_.data(),
                  state_size_ > 0 ? states_.data() : nullptr,
                  logits_.room_for(divide_up(rows * row_bytes, sizeof(double))),
                  static_cast<std::int64_t>(row_bytes),
                  done_.data(),
                  error};
    RunningStep running;
    const int code = step.function(step.context, &call);
    if (running.error) std::rethrow_exception(running.error);
    if (code != 0) {
      const std::string message(error, strnlen(error, sizeof error));
      fail("returned " + std::to_string(code), message.empty() ? "" : ": " + message);
    }
    const auto address_bits = reinterpret_cast<std::uintptr_t>(call.logits) | call.row_stride;
    if (!call.logits || address_bits % item_size(dtype) != 0) {
      fail("gave null or misaligned logits", "");
    }
    return {{call.logits, size, dtype}, call.row_stride, nullptr, done_.data()};
  }

 private:
  void move_states(std::size_t rows) {
    if (state_size_ == 0) return;
    if (states_.size() < rows * state_size_) states_.resize(rows * state_size_);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t parent = lockstep.rows().parents[row];
      if (parent == row) continue;
      std::memcpy(&states_[row * state_size_], &states_[parent * state_size_], state_size_);
    }
  }

  [[noreturn]] void fail(const std::string& what, const std::string& detail) const {
    throw NativeStepError("the native step " + what + " for input " + std::to_string(input_) +
                          " at depth " + std::to_string(lockstep.depth()) + detail);
  }

  std::size_t input_ = 0, state_size_ = 0;
  Buffer<std::int64_t> tokens_;
  Buffer<double> logits_;
  std::vector<std::byte> states_;
  std::vector<std::uint8_t> done_;
};

class NativeBatch {
 public:
  NativeBatch(const Inputs& inputs, const MakeGroup& make_group, const NativeRun& run,
              ThreadWorkspaces& workspaces)
      : inputs_(inputs),
        make_group_(make_group),
        run_(run),
        workspaces_(workspaces),
        interruption_(run.interrupted),
        group_size_(std::clamp<std::size_t>(inputs.size() / kEnoughTasks, 1, kLargestGroup)),
        groups_(divide_up(inputs.size(), group_size_)) {}

  ~NativeBatch() { workspaces_.workers.dismiss(); }

  // The callback's cost is unknown, so the calling thread starts alone and watches the clock.
  std::optional<Groups> run() {
    const Clock::time_point start = Clock::now();
    const double guess =
        row_nanoseconds(run_.step.vocab_size) * group_size_ * inputs_[0].k * inputs_[0].max_length;
    callers_.push_back(std::make_unique<Caller>());
    for (std::size_t first = 0; first < groups_.size() && !interruption_.happened(); ++first) {
      const std::size_t left = groups_.size() - first;
      const std::chrono::duration<double, std::nano> spent = Clock::now() - start;
      const double each = first > 0 ? spent.count() / first : guess;
      const std::size_t threads = left > 1 ? workspaces_.workers.threads_for(each * left) : 1;
      if (threads > 1) {
        share(first, std::min(threads, left));
        break;
      }
      decode_group(first, 0);
    }
    if (interruption_.happened()) return std::nullopt;
    return std::move(groups_);
  }

 private:
  static constexpr std::size_t kEnoughTasks = 2 * Workers::kMaxThreads, kLargestGroup = 64;

  void share(std::size_t first, std::size_t threads) {
    workspaces_.reserve(threads);
    while (callers_.size() < threads) callers_.push_back(std::make_unique<Caller>());
    workspaces_.workers.run(
        groups_.size() - first, threads,
        [&](std::size_t index, std::size_t worker) { decode_group(first + index, worker); },
        [&] { interruption_.poll(); });
  }

  // An input after one that failed cannot change which error is raised.
  bool goes_on(std::size_t group) const { return !interruption_.happened() && group < failed_; }

  void decode_group(std::size_t number, std::size_t worker) {
    const std::size_t begin = number * group_size_;
    const std::size_t end = std::min(begin + group_size_, inputs_.size());
    const GroupSpan group(&groups_[number], 1);
    Caller& caller = *callers_[worker];
    try {
      groups_[number] = make_group_({begin, inputs_.records_tree()});
      group[0]->reserve(end - begin, inputs_[begin].k);
      for (std::size_t input = begin; input < end && goes_on(number); ++input) {
        caller.start(inputs_, run_, input);
        group[0]->add(inputs_[input], 0);
        while (!caller.lockstep.done() && goes_on(number)) {
          caller.lockstep.advance(group, caller.call(run_.step, group), workspaces_,
                                  workspaces_.of(worker));
          if (worker == 0) interruption_.poll();
        }
      }
    } catch (...) {
      for (std::size_t seen = failed_;
           number < seen && !failed_.compare_exchange_weak(seen, number);) {
      }
      throw;
    }
  }

  const Inputs& inputs_;
  const MakeGroup& make_group_;
  const NativeRun& run_;
  ThreadWorkspaces& workspaces_;
  Interruption interruption_;
  const std::size_t group_size_;
  Groups groups_;
  std::atomic<std::size_t> failed_ = SIZE_MAX;    // the lowest group that has
  std::vector<std::unique_ptr<Caller>> callers_;  // one for each worker
};

}  // namespace

void check_native_step(const sbs_native_step& step) {
  if (step.version != SBS_NATIVE_STEP_VERSION) {
    throw std::invalid_argument("the native step has version " + std::to_string(step.version) +
                                ", but this library takes " +
                                std::to_string(SBS_NATIVE_STEP_VERSION));
  }
  if (!step.function) throw std::invalid_argument("the native step's function is null");
  if (step.dtype > SBS_FLOAT64) throw std::invalid_argument("the native step's dtype is unknown");
  if (step.vocab_size < 1 || static_cast<std::size_t>(step.vocab_size) > kMaxColumns) {
    throw std::invalid_argument("the native step's vocab_size must be from 1 to 2**31 - 1");
  }
}

bool fail_running_step(std::exception_ptr error) {
  if (RunningStep::innermost) RunningStep::innermost->error = std::move(error);
  return RunningStep::innermost != nullptr;
}

std::optional<Groups> decode_natively(const Inputs& inputs, const MakeGroup& make_group,
                                      const NativeRun& run, ThreadWorkspaces& workspaces) {
  return NativeBatch(inputs, make_group, run, workspaces).run();
}

}  // namespace sbs
