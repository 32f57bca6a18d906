// The conditions under which the core runs.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <limits>
#include <thread>

namespace sbs {

// For its lifetime the GIL is released and arithmetic follows IEEE 754.
class CoreCall {
 public:
  // Work shorter than this keeps the GIL, since winning it back could take far longer.
  static constexpr double kShortNanoseconds = 5e3;
  // Beside a Python thread that computes without pause, winning it back takes 5 ms. After such a
  // wait, this many calls of up to a millisecond keep it too.
  static constexpr int kWaryCalls = 4096;

  explicit CoreCall(double nanoseconds = std::numeric_limits<double>::infinity()) {
    // torch.set_flush_denormal would move the bounds just above 0. New threads inherit this.
    static const volatile double smallest = std::numeric_limits<double>::denorm_min();
    if (smallest == 0) {
      changed_environment_ = std::fegetenv(&environment_) == 0;
      std::fesetenv(FE_DFL_ENV);
    }
    if (nanoseconds <= kShortNanoseconds) return;
    if (nanoseconds < 1e6 && wary_calls_ > 0) {
      --wary_calls_;
    } else {
      thread_ = PyEval_SaveThread();
    }
  }

  CoreCall(const CoreCall&) = delete;

  ~CoreCall() {
    if (thread_) take_gil();
    if (changed_environment_) std::fesetenv(&environment_);
  }

  // Runs a piece of Python in the midst of the work, on the thread that began it.
  template <class Function>
  auto with_gil(const Function& function) {
    struct Release {
      PyThreadState*& thread;
      ~Release() {
        if (thread && PyGILState_Check()) thread = PyEval_SaveThread();
      }
    };
    if (thread_) take_gil();
    const Release release{thread_};
    return function();
  }

  // Runs Python's signal handlers, and says whether one raised.
  bool interrupted() {
    return with_gil([] { return PyErr_CheckSignals() != 0; });
  }

 private:
  // At exit Python ends a daemon thread by unwinding it, which would abort the process from a
  // destructor. Parking the thread is what Python itself does from 3.14 on.
  void take_gil() noexcept {
    try {
      const auto start = std::chrono::steady_clock::now();
      PyEval_RestoreThread(thread_);
      if (std::chrono::steady_clock::now() - start > std::chrono::milliseconds(4))
        wary_calls_ = kWaryCalls;
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  static inline std::atomic<int> wary_calls_ = 0;
  PyThreadState* thread_ = nullptr;
  bool changed_environment_ = false;
  std::fenv_t environment_;
};

}  // namespace sbs
