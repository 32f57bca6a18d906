#include "base/workers.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace sbs {
namespace {

using namespace std::chrono_literals;

// Starting and joining a thread costs more than waking one.
constexpr double kNanosecondsBeforeStarting = 300e3;

// A thread's first throw allocates, and aborts the process if that fails. Doing it early lets a
// later bad_alloc through. Returns false if memory has run out already.
bool prepare_to_throw() {
  void* volatile room = std::malloc(1 << 16);
  if (!room) return false;
  std::free(room);
  [[maybe_unused]] const volatile int unwinding = std::uncaught_exceptions();
  return true;
}

class Job {
 public:
  Job(std::size_t count, const Workers::Task& task) : task_(task), end_(count) {}

  void work(std::size_t worker) {
    for (std::size_t index; (index = next_++) < end_;) {
      try {
        task_(index, worker);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (index < end_) {
          end_ = index;
          error_ = std::current_exception();
        }
      }
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  const Workers::Task& task_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::size_t> end_;  // lowered to the first task that failed
  std::mutex mutex_;              // guards error_ and writes to end_
  std::exception_ptr error_;
};

}  // namespace

std::atomic<std::size_t> cpu_quota = SIZE_MAX;

std::size_t usable_cpus() {
#if defined(__linux__)
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    return std::min<std::size_t>(CPU_COUNT(&cpus), cpu_quota);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

class Workers::Pool {
 public:
  const pid_t process = getpid();

  ~Pool() {
    {
      const std::lock_guard lock(mutex_);
      dismissed_ = true;
    }
    posted_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void run(Job& job, std::size_t threads, const Poll& poll) {
    spawn(threads - 1);
    {
      const std::lock_guard lock(mutex_);
      job_ = &job;
      job_threads_ = threads;
      ++job_number_;
    }
    posted_.notify_all();
    job.work(0);
    {
      const std::lock_guard lock(mutex_);
      job_ = nullptr;  // a thread that wakes after this is not waited for
    }
    wait_for_helpers(poll);
  }

 private:
  void spawn(std::size_t helpers) {
    try {
      while (threads_.size() < helpers) {
        threads_.emplace_back([this, worker = threads_.size() + 1] { serve(worker); });
      }
    } catch (const std::system_error&) {
      // The system has no more threads to give. Fewer reach the same result.
    }
  }

  void serve(std::size_t worker) {
    if (!prepare_to_throw()) return;  // no job waits for any one helper
    std::unique_lock lock(mutex_);
    for (std::size_t served = 0;; served = job_number_) {
      posted_.wait(lock, [&] { return dismissed_ || (job_ && job_number_ != served); });
      if (dismissed_) return;
      if (worker >= job_threads_) continue;
      Job& job = *job_;
      ++helping_;
      lock.unlock();
      job.work(worker);
      lock.lock();
      if (--helping_ == 0) finished_.notify_one();
    }
  }

  void wait_for_helpers(const Poll& poll) {
    // The last tasks usually end sooner than a sleeping caller could be woken.
    const auto patience = std::chrono::steady_clock::now() + 50us;
    while (helping_ > 0 && std::chrono::steady_clock::now() < patience) std::this_thread::yield();
    while (helping_ > 0) {
      {
        std::unique_lock lock(mutex_);
        finished_.wait_for(lock, 20ms, [&] { return helping_ == 0; });
      }
      if (poll) poll();
    }
  }

  std::vector<std::thread> threads_;
  std::condition_variable posted_, finished_;
  std::mutex mutex_;  // guards everything below; helping_ may be read without it
  Job* job_ = nullptr;
  std::size_t job_threads_ = 0, job_number_ = 0;
  std::atomic<std::size_t> helping_ = 0;
  bool dismissed_ = false;
};

Workers::Workers(std::size_t limit) : limit_(limit) {}

Workers::~Workers() { dismiss(); }

std::size_t Workers::threads_for_long_job(double nanoseconds) {
  unshared_nanoseconds_ += nanoseconds;
  if (unshared_nanoseconds_ < kNanosecondsBeforeStarting) return 1;
  if (limit_ == 0) limit_ = usable_cpus();
  const double worthwhile = std::min<double>(2 * nanoseconds / kSmallJobNanoseconds, kMaxThreads);
  return std::min(limit_, static_cast<std::size_t>(worthwhile));
}

void Workers::run(std::size_t count, std::size_t threads, const Task& task, const Poll& poll) {
  abandon_pool_after_fork();
  if (!pool_) pool_ = std::make_unique<Pool>();
  Job job(count, task);
  struct Busy {
    bool& flag;
    ~Busy() { flag = false; }
  } busy{busy_ = true};
  pool_->run(job, std::clamp<std::size_t>(count, 1, threads), poll);
  job.rethrow();
}

void Workers::dismiss() {
  abandon_pool_after_fork();
  pool_.reset();
}

void Workers::abandon_pool_after_fork() {
  // The child has none of the threads, so it can neither join them nor trust their mutex.
  if (pool_ && pool_->process != getpid()) static_cast<void>(pool_.release());
}

}  // namespace sbs
