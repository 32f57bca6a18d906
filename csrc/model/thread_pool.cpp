#include "model/thread_pool.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace sbs {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Spins until `is_ready` or until `patience` runs out, and says which. After a moment it yields, in
// case the thread that it waits for needs this CPU.
template <class Condition>
bool spin_until(const Condition& is_ready, Clock::duration patience) {
  for (const auto start = Clock::now(); !is_ready();) {
    const auto waited = Clock::now() - start;
    if (waited > patience) return false;
    if (waited > 30us) std::this_thread::yield();
  }
  return true;
}

// The unclaimed chunks of one thread, in one word, so that a claim from either end is one exchange.
class alignas(64) ChunkRange {
 public:
  void assign(std::uint64_t begin, std::uint64_t end) { word_ = begin << 32 | end; }

  std::optional<std::uint32_t> claim(bool from_front) {
    for (std::uint64_t word = word_;;) {
      const auto begin = static_cast<std::uint32_t>(word >> 32),
                 end = static_cast<std::uint32_t>(word);
      if (begin == end) return std::nullopt;
      if (word_.compare_exchange_weak(word, from_front ? word + (1ull << 32) : word - 1))
        return from_front ? begin : end - 1;
    }
  }

 private:
  std::atomic<std::uint64_t> word_ = 0;
};

}  // namespace

class ThreadPool::Threads {
 public:
  const pid_t process = getpid();

  explicit Threads(std::size_t count) : ranges_(count) {
    threads_.reserve(count);
    try {
      for (std::size_t worker = 1; worker < count; ++worker) {
        threads_.emplace_back([this, worker] { serve(worker); });
      }
    } catch (const std::system_error&) {
      // The system has no more threads to give. The others take over their ranges.
    }
  }

  ~Threads() {
    is_dismissed_ = true;
    announce();
    for (std::thread& thread : threads_) thread.join();
  }

  void run(std::size_t chunks, Job job) {
    const std::size_t invited = std::min(chunks, ranges_.size());
    job_ = job;
    unfinished_ = chunks;
    invited_ = invited;
    for (std::size_t i = 0; i < invited; ++i) {
      ranges_[i].assign(i * chunks / invited, (i + 1) * chunks / invited);
    }
    announce();
    work(0);
    while (!spin_until([&] { return unfinished_ == 0; }, 1ms)) std::this_thread::sleep_for(50us);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void announce() {
    ++job_number_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    announced_.notify_all();
  }

  // A thread may come late, even during a later job. It reads `job_` only once it holds a chunk,
  // and that job cannot end before the chunk is finished.
  void work(std::size_t worker) {
    const std::size_t invited = invited_;
    for (std::size_t i = 0; worker < invited && i < invited; ++i) {
      while (const auto chunk = ranges_[(worker + i) % invited].claim(i == 0)) {
        try {
          job_.run_chunk(job_.context, *chunk, worker);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          error_ = std::current_exception();
        }
        --unfinished_;
      }
    }
  }

  void serve(std::size_t worker) {
    for (std::uint64_t seen = 0;;) {
      const auto has_news = [&] { return job_number_ != seen; };
      // Long enough to outlast the search's work between two steps.
      if (!spin_until(has_news, 500us)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        announced_.wait(lock, has_news);
        --sleepers_;
      }
      seen = job_number_;
      if (is_dismissed_) return;
      work(worker);
    }
  }

  std::vector<ChunkRange> ranges_;  // one for each thread, of which the caller is 0
  std::vector<std::thread> threads_;
  Job job_ = {};
  alignas(64) std::atomic<std::size_t> unfinished_ = 0;
  alignas(64) std::atomic<std::uint64_t> job_number_ = 0;
  std::atomic<std::size_t> invited_ = 0, sleepers_ = 0;
  std::atomic<bool> is_dismissed_ = false;
  std::mutex mutex_;  // guards sleeping, and writes to error_
  std::condition_variable announced_;
  std::exception_ptr error_;
};

ThreadPool::ThreadPool(std::size_t threads) : size_(std::max<std::size_t>(threads, 1)) {}

ThreadPool::~ThreadPool() { abandon_threads_after_fork(); }

void ThreadPool::run(std::size_t chunks, Job job) {
  abandon_threads_after_fork();
  if (!threads_) threads_ = std::make_unique<Threads>(size_);
  threads_->run(chunks, job);
}

void ThreadPool::abandon_threads_after_fork() {
  // The child has none of the threads, so it can neither join them nor trust their mutex.
  if (threads_ && threads_->process != getpid()) static_cast<void>(threads_.release());
}

}  // namespace sbs
