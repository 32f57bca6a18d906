// Working memory, kept from step to step so that a warm search allocates none.
#pragma once

#include <memory>
#include <vector>

#include "constraints/shaper.hpp"
#include "rows/child_stream.hpp"
#include "rows/perturbed_row.hpp"
#include "search/fast/first_child_sampler.hpp"
#include "search/fast/short_row_sampler.hpp"
#include "search/fast/short_row_selector.hpp"
#include "search/heap.hpp"
#include "search/ranked_row.hpp"

namespace sbs {

// A parent's row once it has been read.
struct SampledRow {
  struct Child {
    double gumbel, log_prob;
    std::uint32_t index, draw;
  };
  ChildStream children;
  Child newest;
  bool dead_end;
  const char* fault = nullptr;  // what is wrong with it, if anything
};

// A child that waits its turn in the merge.
template <class Row>
struct Offer {
  double score;
  std::uint32_t parent;  // its place among the prefixes
  std::uint32_t draw = 0;
  Row* row = nullptr;      // where the child will come from
  NodeId drawn = kNoNode;  // or its node among earlier draws
  bool is_group = false;   // it stands for that node's whole group of siblings
};

template <class Row>
class RowPool {
 public:
  Row& acquire() {
    if (!returned_.empty()) {  // the latest is still in cache
      Row* row = returned_.back();
      returned_.pop_back();
      return *row;
    }
    if (lent_ == rows_.size()) rows_.push_back(std::make_unique<Row>());
    return *rows_[lent_++];
  }

  void release(Row& row) { returned_.push_back(&row); }

  void release_all() {
    returned_.clear();
    lent_ = 0;
  }

 private:
  std::vector<std::unique_ptr<Row>> rows_;
  std::vector<Row*> returned_;
  std::size_t lent_ = 0;
};

template <class Row>
struct MergeMemory {
  Heap<Offer<Row>> offers;
  std::vector<Row*> opened_ahead;
  RowPool<Row> rows;
};

// Made when it is first used.
template <class T>
class Lazy {
 public:
  T& get() { return value_ ? *value_ : *(value_ = std::make_unique_for_overwrite<T>()); }

 private:
  std::unique_ptr<T> value_;
};

// For a block of short rows in the flat functions.
struct BlockScratch {
  ColumnMemory staged, perturbed;
  std::int64_t indices[kLine * kMaxShortRow];
  double best[kLine * kMaxShortRow];
};

// One thread's memory.
struct Workspace {
  Workspace() {}  // leaves the scratch arrays uninitialised

  SamplingScratch sampling;
  Tiles tiles;
  ShapingScratch shaping;
  ExcludedBits earlier_children;
  Lazy<ShortRowSampler> short_row_sampler;
  Siblings siblings;
  Lazy<FirstChildSampler> first_child_sampler;
  Lazy<ShortRowSelector> short_row_selector;
  PerturbingScratch perturbing;
  Buffer<BlockScratch> block;
  Buffer<Ranked> finalists, contenders;
  MergeMemory<SampledRow> sampled;
  MergeMemory<RankedRow> ranked;
};

// The threads of a search, each with its workspace.
class ThreadWorkspaces {
 public:
  explicit ThreadWorkspaces(std::size_t thread_limit) : workers(thread_limit) {}

  // Reuses the memory that this thread's last small piece of work left, if any. Allocating it
  // afresh can cost a third of the time.
  static std::unique_ptr<ThreadWorkspaces> borrow(std::size_t thread_limit) {
    std::unique_ptr<ThreadWorkspaces> workspaces =
        spare() ? std::move(spare()) : std::make_unique<ThreadWorkspaces>(thread_limit);
    workspaces->workers.start_over(thread_limit);
    return workspaces;
  }

  // Ends the threads. The other arguments are the most prefixes and logits of one step.
  static void give_back(std::unique_ptr<ThreadWorkspaces> workspaces, std::size_t prefixes,
                        std::size_t logits) {
    workspaces->workers.dismiss();
    if (prefixes <= 1024 && logits <= 1 << 25) spare() = std::move(workspaces);
  }

  // The workspace of the thread that started the search.
  Workspace& lead() { return lead_; }

  // Only the given worker may call this, and only in a job that `reserve` has prepared for.
  Workspace& of(std::size_t worker) { return worker == 0 ? lead_ : *helpers_[worker - 1]; }

  void reserve(std::size_t threads) {
    while (helpers_.size() + 1 < threads) helpers_.push_back(std::make_unique<Workspace>());
  }

  // Calls `body(index, workspace)` for `count` items. `own` is the calling thread's workspace.
  template <class Body>
  void for_each(std::size_t count, std::size_t threads, Workspace& own, const Body& body) {
    if (threads > 1) reserve(threads);
    workers.for_ranges(count, threads, [&](std::size_t begin, std::size_t end, std::size_t worker) {
      Workspace& workspace = worker == 0 ? own : of(worker);
      for (std::size_t index = begin; index < end; ++index) body(index, workspace);
    });
  }

  Workers workers;

 private:
  static std::unique_ptr<ThreadWorkspaces>& spare() {
    thread_local std::unique_ptr<ThreadWorkspaces> workspaces;
    return workspaces;
  }

  Workspace lead_;
  std::vector<std::unique_ptr<Workspace>> helpers_;
};

}  // namespace sbs
