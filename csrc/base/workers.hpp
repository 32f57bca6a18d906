// The threads of one search or one flat call.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

namespace sbs {

// The most CPUs whose time a container gives this process.
extern std::atomic<std::size_t> cpu_quota;

// How many CPUs this process may run on, within that quota.
std::size_t usable_cpus();

// Threads start when a job first pays for them, sleep between jobs, and end with `dismiss` or the
// object. None outlives the work, so a later fork finds none; a child forked earlier starts anew.
class Workers {
 public:
  using Task = std::function<void(std::size_t index, std::size_t worker)>;
  using Poll = std::function<void()>;

  static constexpr std::size_t kMaxThreads = 256;
  // Waking a thread takes up to 50 µs, so a shorter job is done sooner alone.
  static constexpr double kSmallJobNanoseconds = 100e3;

  // 0 stands for the number of CPUs that the process may use.
  explicit Workers(std::size_t limit);
  ~Workers();

  // How many threads a job of this length would get: 1 when it is short or inside another job.
  std::size_t threads_for(double nanoseconds) {
    return nanoseconds < kSmallJobNanoseconds || busy_ ? 1 : threads_for_long_job(nanoseconds);
  }

  // Runs tasks 0 to count - 1 on `threads` threads, of which the caller is worker 0. If tasks
  // throw, the lowest one's exception is rethrown, as a plain loop would. The caller runs `poll`,
  // which must not throw, while it waits for the others.
  void run(std::size_t count, std::size_t threads, const Task& task, const Poll& poll = {});

  // Calls `body(begin, end, worker)` on ranges that cover `count` items.
  template <class Body>
  void for_ranges(std::size_t count, std::size_t threads, const Body& body) {
    if (threads == 1 || count == 1) return body(std::size_t{0}, count, std::size_t{0});
    // Many ranges let a thread that wakes late still take its share.
    const std::size_t ranges = count < 32 * threads ? count : 32 * threads;
    run(ranges, threads, [&](std::size_t range, std::size_t worker) {
      body(range * count / ranges, (range + 1) * count / ranges, worker);
    });
  }

  void dismiss();

  // For a new piece of work, which must earn its threads again.
  void start_over(std::size_t limit) {
    limit_ = limit;
    unshared_nanoseconds_ = 0;
  }

 private:
  class Pool;

  std::size_t threads_for_long_job(double nanoseconds);
  void abandon_pool_after_fork();

  std::size_t limit_;
  double unshared_nanoseconds_ = 0;
  bool busy_ = false;  // written by the caller alone, while no other thread is in a job
  std::unique_ptr<Pool> pool_;
};

}  // namespace sbs
