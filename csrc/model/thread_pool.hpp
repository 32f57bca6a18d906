// The threads of one model, for the hundreds of short jobs in a step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace sbs {

// Threads claim the chunks of a job, and the caller waits only for chunks that have been claimed.
// A barrier would wait for every thread, and on a busy machine that takes a time slice each job.
//
// The threads start at the first job that pays for them, and sleep when no job comes for a while.
// One thread at a time may use the pool. A forked child starts threads of its own.
class ThreadPool {
 public:
  // Handing out a job shorter than this costs more than it saves.
  static constexpr double kChunkNanoseconds = 6e3;

  explicit ThreadPool(std::size_t threads);
  ~ThreadPool();

  std::size_t size() const { return size_; }

  // Calls `body(begin, end, worker)` on ranges that cover `count` items, which take about this long
  // in all. A thread's ranges are adjacent, unless it has run out and takes over another's.
  template <class Body>
  void for_ranges(std::size_t count, double nanoseconds, const Body& body) {
    const auto worthwhile = static_cast<std::size_t>(nanoseconds / kChunkNanoseconds);
    const std::size_t chunks = std::min({count, worthwhile, 64 * size_});
    if (size_ == 1 || chunks < 2) return body(std::size_t{0}, count, std::size_t{0});
    const auto run_chunk = [&](std::size_t chunk, std::size_t worker) {
      body(chunk * count / chunks, (chunk + 1) * count / chunks, worker);
    };
    run(chunks, {&run_chunk, [](const void* context, std::size_t chunk, std::size_t worker) {
                   (*static_cast<decltype(&run_chunk)>(context))(chunk, worker);
                 }});
  }

 private:
  class Threads;
  struct Job {
    const void* context;
    void (*run_chunk)(const void* context, std::size_t chunk, std::size_t worker);
  };

  void run(std::size_t chunks, Job);
  void abandon_threads_after_fork();

  const std::size_t size_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace sbs
