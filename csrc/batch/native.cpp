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
  void start(const NativeStates& states, std::size_t input) {
    state_size_ = states.row_size;
    states_.assign(states.data + input * state_size_, states.data + (input + 1) * state_size_);
    input_ = input;
  }

  Logits call(const sbs_native_step& step, const Lockstep& search) {
    const std::size_t rows = search.row_count(), size = step.vocab_size;
    const auto dtype = static_cast<DType>(step.dtype);
    const std::size_t row_bytes = size * item_size(dtype);
    search.write_last(last_.room_for(rows));
    search.write_parents(parents_.room_for(rows));
    if (step.needs_tokens) search.write_tokens(tokens_.room_for(rows * search.depth() + 1));
    move_states(rows);
    done_.assign(rows, 0);
    char error[SBS_ERROR_SIZE];
    error[0] = '\0';

    sbs_call call{static_cast<std::int64_t>(rows),
                  static_cast<std::int64_t>(search.depth()),
                  static_cast<std::int64_t>(input_),
                  last_.data(),
                  parents_.data(),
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
      fail("returned " + std::to_string(code), search, message.empty() ? "" : ": " + message);
    }
    const auto address_bits = reinterpret_cast<std::uintptr_t>(call.logits) | call.row_stride;
    if (!call.logits || address_bits % item_size(dtype) != 0) {
      fail("gave null or misaligned logits", search, "");
    }
    return {{call.logits, size, dtype}, call.row_stride, nullptr, done_.data()};
  }

 private:
  void move_states(std::size_t rows) {
    if (state_size_ == 0) return;
    if (states_.size() < rows * state_size_) states_.resize(rows * state_size_);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t parent = parents_.data()[row];
      if (parent == row) continue;
      std::memcpy(&states_[row * state_size_], &states_[parent * state_size_], state_size_);
    }
  }

  [[noreturn]] void fail(const std::string& what, const Lockstep& search,
                         const std::string& detail) const {
    throw NativeStepError("the native step " + what + " for input " + std::to_string(input_) +
                          " at depth " + std::to_string(search.depth()) + detail);
  }

  std::size_t input_ = 0, state_size_ = 0;
  Buffer<std::int64_t> last_, parents_, tokens_;
  Buffer<double> logits_;
  std::vector<std::byte> states_;
  std::vector<std::uint8_t> done_;
};

class NativeBatch {
 public:
  NativeBatch(Beams beams, const sbs_native_step& step, const NativeStates& states, Team& team,
              const std::function<bool()>& interrupted)
      : beams_(beams), step_(step), states_(states), team_(team), interruption_(interrupted) {}

  // The callback's cost is unknown, so the calling thread starts alone and watches the clock.
  bool run() {
    const Clock::time_point start = Clock::now();
    const double per_row = row_nanoseconds(step_.vocab_size);
    for (std::size_t first = 0; first < beams_.size() && !interruption_.happened(); ++first) {
      const std::size_t left = beams_.size() - first;
      const Input& input = beams_[first]->input();
      const std::chrono::duration<double, std::nano> spent = Clock::now() - start;
      const double each = first > 0 ? spent.count() / first : per_row * input.k * input.max_length;
      const std::size_t threads = left > 1 ? team_.workers.threads_for(each * left) : 1;
      if (threads > 1) {
        share(first, std::min(threads, left));
        break;
      }
      decode(first, 0);
    }
    return !interruption_.happened();
  }

 private:
  void share(std::size_t first, std::size_t threads) {
    team_.staff(threads);
    while (callers_.size() < threads) callers_.push_back(std::make_unique<Caller>());
    team_.workers.run(
        beams_.size() - first, threads,
        [&](std::size_t index, std::size_t worker) { decode(first + index, worker); },
        [&] { interruption_.poll(); });
  }

  void decode(std::size_t input, std::size_t worker) {
    if (callers_.empty()) callers_.push_back(std::make_unique<Caller>());
    Caller& caller = *callers_[worker];
    caller.start(states_, input);
    Lockstep search(beams_.subspan(input, 1), input);
    try {
      // An input after one that failed cannot change which error is raised.
      while (!search.done() && !interruption_.happened() && input < failed_) {
        search.advance(caller.call(step_, search), team_, team_.of(worker));
        if (worker == 0) interruption_.poll();
      }
    } catch (...) {
      for (std::size_t seen = failed_;
           input < seen && !failed_.compare_exchange_weak(seen, input);) {
      }
      throw;
    }
  }

  Beams beams_;
  const sbs_native_step& step_;
  const NativeStates& states_;
  Team& team_;
  Interruption interruption_;
  std::atomic<std::size_t> failed_ = SIZE_MAX;    // the lowest input that has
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
  if (step.vocab_size < 1 || static_cast<std::size_t>(step.vocab_size) > kMostColumns) {
    throw std::invalid_argument("the native step's vocab_size must be from 1 to 2**31 - 1");
  }
}

bool fail_running_step(std::exception_ptr error) {
  if (RunningStep::innermost) RunningStep::innermost->error = std::move(error);
  return RunningStep::innermost != nullptr;
}

bool decode_natively(Beams beams, const sbs_native_step& step, const NativeStates& states,
                     std::size_t threads, const std::function<bool()>& interrupted) {
  Team team(threads);
  return NativeBatch(beams, step, states, team, interrupted).run();
}

}  // namespace sbs
