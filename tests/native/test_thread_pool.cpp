#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "check.hpp"
#include "model/thread_pool.hpp"

namespace {

using namespace sbs;

constexpr double kLongJob = 1e9;

TEST(every_item_of_every_job_runs_once) {
  ThreadPool pool(4);
  for (std::size_t job = 0; job < 2000; ++job) {
    std::vector<int> runs(job % 37), by_worker(pool.size());
    pool.for_ranges(runs.size(), kLongJob,
                    [&](std::size_t begin, std::size_t end, std::size_t worker) {
                      for (std::size_t i = begin; i < end; ++i) ++runs[i], ++by_worker.at(worker);
                    });
    CHECK(std::ranges::count(runs, 1) == std::ssize(runs));
  }
}

TEST(sleeping_threads_wake_for_a_job) {
  ThreadPool pool(2);
  for (int job = 0; job < 3; ++job) {
    std::atomic<int> arrived = 0;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    pool.for_ranges(2, kLongJob, [&](std::size_t, std::size_t, std::size_t) {
      for (++arrived; arrived < 2; std::this_thread::yield())
        CHECK(std::chrono::steady_clock::now() < deadline);
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(an_error_in_a_chunk_reaches_the_caller_once) {
  ThreadPool pool(3);
  const auto fails_at = [&](std::size_t item) {
    return is_refused([&] {
      pool.for_ranges(9, kLongJob, [&](std::size_t begin, std::size_t, std::size_t) {
        if (begin == item) throw std::invalid_argument("");
      });
    });
  };
  CHECK(fails_at(8) && !fails_at(9) && fails_at(0));
}

}  // namespace
