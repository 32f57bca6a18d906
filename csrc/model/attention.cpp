#include "model/attention.hpp"

#include <algorithm>
#include <stdexcept>

#include "model/dispatch.hpp"

namespace sbs {
namespace {

// Enough to share each load among many, and few enough that their scores stay in cache.
constexpr std::size_t kQueriesPerTask = 48;

Attention::Options checked(Attention::Options options) {
  const auto require = [](bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
  };
  const auto is_sane = [](std::size_t count) { return count > 0 && count <= 1 << 12; };
  require(is_sane(options.query_heads) && is_sane(options.key_heads) &&
              is_sane(options.head_size) && is_sane(options.scales.size()),
          "attention takes from 1 to 4,096 layers, heads and numbers in a head");
  require(options.query_heads % options.key_heads == 0, "each key head serves as many queries");
  require(options.windows.size() == options.scales.size(), "one window for each layer");
  require(options.frequencies.empty() || 2 * options.frequencies.size() == options.head_size,
          "one frequency for each pair of numbers in a head");
  require(options.bias.empty() ||
              options.bias.size() % (2 * options.query_heads) == options.query_heads,
          "an odd number of biases for each query head");
  return options;
}

}  // namespace

// The queries of one group of rows that read one key head.
class Attention::Task {
 public:
  Task(const Attention& attention, std::size_t layer, const AttentionPlan& plan,
       const AttentionPlan::Group& group, std::size_t key_head, Buffer<float>& scratch)
      : options_(attention.options_),
        plan_(plan),
        group_(group),
        rows_(&plan.rows[group.first_row], group.rows),
        heads_(options_.query_heads / options_.key_heads),
        first_head_(key_head * heads_),
        size_(attention.padded_size_),
        keys_offset_(attention.offset_of(layer, key_head)),
        values_offset_(keys_offset_ + attention.head_bytes_),
        scale_(options_.scales[layer]),
        window_(options_.windows[layer]) {
    unread_ = group.trunk.length;
    for (const AttentionPlan::Row& row : rows_) {
      longest_tail_ = std::max(longest_tail_, row.tail.length);
      unread_ = std::min(unread_, first_in_window(row));
    }
    // The kernels may write a line too far. An odd number of lines spreads rows over the cache.
    stride_ = ((divide_up(group.trunk.length - unread_ + longest_tail_, kLine) + 1) | 1) * kLine;
    const std::size_t count = rows_.size() * heads_;
    float* memory = scratch.room_for(count * (2 * size_ + stride_ + 1) + kLine);
    queries_ = memory + -reinterpret_cast<std::uintptr_t>(memory) % 64 / sizeof(float);
    mixed_ = queries_ + count * size_;
    scores_ = mixed_ + count * size_;
    totals_ = scores_ + count * stride_;
  }

  void run(const Matrix& queries, float* out) {
    const std::size_t head_size = options_.head_size;
    if (longest_tail_ > kLine) fetch_tails();
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      model_kernels().stage_head(queries.data + row * queries.stride + head * head_size, head_size,
                                 plan_.rotation(row), scale_, DType::float32, queries_ + q * size_);
    });
    for_stretches(keys_offset_,
                  [&](std::size_t q, std::size_t count, const HeadList& keys, float* at) {
                    model_kernels().score_keys(queries_ + q * size_, count, keys, at, stride_);
                  });
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      totals_[q] = weigh(scores_ + q * stride_, plan_.rows[row], head);
    });
    std::fill(mixed_, scores_, 0.f);
    for_stretches(values_offset_,
                  [&](std::size_t q, std::size_t count, const HeadList& values, float* at) {
                    model_kernels().mix_values(at, stride_, count, values, mixed_ + q * size_);
                  });
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      const float share = 1 / totals_[q];
      std::transform(mixed_ + q * size_, mixed_ + q * size_ + head_size,
                     out + (row * options_.query_heads + head) * head_size,
                     [share](float sum) { return sum * share; });
    });
  }

 private:
  std::size_t length_of(const AttentionPlan::Row& row) const {
    return group_.trunk.length + row.tail.length;
  }

  std::size_t first_in_window(const AttentionPlan::Row& row) const {
    return window_ > 0 && length_of(row) > window_ ? length_of(row) - window_ : 0;
  }

  // The weights have pushed every slot out of the cache since the last step. One step's slots are
  // neighbours, so going depth by depth streams what the kernels would pick out a row at a time.
  void fetch_tails() const {
    constexpr std::size_t kCacheBytes = 1 << 19;
    const std::size_t bytes = 2 * (values_offset_ - keys_offset_);
    const std::size_t depths = std::min(longest_tail_, kCacheBytes / bytes / rows_.size());
    for (std::size_t depth = 0; depth < depths; ++depth) {
      for (const AttentionPlan::Row& row : rows_) {
        if (depth >= row.tail.length) continue;
        // A load, which unlike a prefetch cannot be dropped.
        const volatile std::byte* slot = plan_.paths[row.tail.start + depth] + keys_offset_;
        for (std::size_t byte = 0; byte < bytes; byte += 64)
          static_cast<void>(std::byte{slot[byte]});
      }
    }
  }

  // Calls `visit(query, its row in the plan, its head)`.
  template <class Visit>
  void for_queries(const Visit& visit) const {
    for (std::size_t r = 0, q = 0; r < rows_.size(); ++r) {
      for (std::size_t h = 0; h < heads_; ++h) visit(q++, group_.first_row + r, first_head_ + h);
    }
  }

  // Calls `visit(first query, count of queries, heads, their first score)` for the trunk, and then
  // for each tail. Every query thus meets its slots from the root down.
  template <class Visit>
  void for_stretches(std::size_t offset, const Visit& visit) const {
    const auto heads_in = [&](std::size_t start, std::size_t length) {
      return HeadList{plan_.paths.data() + start, length, offset, size_, options_.stored};
    };
    const std::size_t shared = group_.trunk.length - unread_;
    visit(0, rows_.size() * heads_, heads_in(group_.trunk.start + unread_, shared), scores_);
    for (std::size_t r = 0; r < rows_.size(); ++r) {
      const auto [start, length] = rows_[r].tail;
      if (length == 0) continue;
      visit(r * heads_, heads_, heads_in(start, length), scores_ + r * heads_ * stride_ + shared);
    }
  }

  // Turns one query's scores into weights, and returns their sum.
  float weigh(float* scores, const AttentionPlan::Row& row, std::size_t head) const {
    const std::size_t first = first_in_window(row), count = length_of(row) - first;
    float* visible = std::fill_n(scores, first - unread_, 0.f);
    if (!options_.bias.empty()) {
      const std::ptrdiff_t offsets = std::ssize(options_.bias) / options_.query_heads;
      const std::ptrdiff_t reach = offsets / 2,
                           start = std::ptrdiff_t(first) - row.position + reach;
      const float* bias = &options_.bias[head * offsets];
      for (std::ptrdiff_t i = 0; i < std::ptrdiff_t(count); ++i) {
        visible[i] += bias[std::clamp<std::ptrdiff_t>(start + i, 0, offsets - 1)];
      }
    }
    return model_kernels().weigh_scores(visible, count);
  }

  const Options& options_;
  const AttentionPlan& plan_;
  const AttentionPlan::Group& group_;
  const std::span<const AttentionPlan::Row> rows_;
  const std::size_t heads_, first_head_, size_, keys_offset_, values_offset_;
  const float scale_;
  const std::size_t window_;
  std::size_t unread_;  // slots at the start of the trunk that are in no row's window
  std::size_t longest_tail_ = 0, stride_;
  float *queries_, *mixed_, *scores_, *totals_;
};

Attention::Attention(Options options)
    : options_(checked(std::move(options))),
      padded_size_(divide_up(options_.head_size, kLine) * kLine),
      head_bytes_(padded_size_ * item_size(options_.stored)),
      pool_(
          std::make_shared<SlotPool>(options_.scales.size() * options_.key_heads, 2 * head_bytes_)),
      workers_(options_.threads) {}

AttentionPlan Attention::plan(std::span<const AttentionPlan::Part> parts) const {
  const std::size_t rows = divide_up(kQueriesPerTask, options_.query_heads / options_.key_heads);
  return AttentionPlan(parts, *pool_, rows, options_.frequencies);
}

void Attention::store(std::size_t layer, const AttentionPlan& plan, const Matrix& matrix) {
  const std::size_t heads = options_.key_heads, size = options_.head_size;
  check(layer, plan, matrix, 2 * heads);
  if (!plan.owns_rows) throw std::invalid_argument("the rows' slots are another attention's");
  for (std::size_t r = 0; r < plan.rows.size(); ++r) {
    const float* keys = matrix.data + r * matrix.stride;
    for (std::size_t h = 0; h < heads; ++h) {
      std::byte* to = plan.rows[r].memory + offset_of(layer, h);
      model_kernels().stage_head(keys + h * size, size, plan.rotation(r), 1, options_.stored, to);
      model_kernels().stage_head(keys + (heads + h) * size, size, nullptr, 1, options_.stored,
                                 to + head_bytes_);
    }
  }
}

void Attention::attend(std::size_t layer, const AttentionPlan& plan, const Matrix& queries,
                       float* out) {
  check(layer, plan, queries, options_.query_heads);
  const std::size_t threads = workers_.threads_for(nanoseconds(plan)), groups = plan.groups.size();
  if (scratch_.size() < threads) scratch_.resize(threads);
  // Head by head, since neighbouring groups often read the same slots.
  const auto run = [&](std::size_t begin, std::size_t end, std::size_t worker) {
    for (std::size_t i = begin; i < end; ++i) {
      Task(*this, layer, plan, plan.groups[i % groups], i / groups, scratch_[worker])
          .run(queries, out);
    }
  };
  workers_.for_ranges(groups * options_.key_heads, threads, run);
  const std::size_t width = options_.query_heads * options_.head_size;
  std::fill(out + plan.rows.size() * width, out + queries.rows * width, 0.f);
}

void Attention::check(std::size_t layer, const AttentionPlan& plan, const Matrix& matrix,
                      std::size_t heads) const {
  if (layer >= options_.scales.size()) throw std::invalid_argument("no such layer");
  if (plan.read_pool != pool_.get()) throw std::invalid_argument("the plan is another attention's");
  if (matrix.rows < plan.rows.size() || matrix.columns < heads * options_.head_size) {
    throw std::invalid_argument("the matrix does not fit the plan's rows and the heads");
  }
}

std::size_t Attention::offset_of(std::size_t layer, std::size_t key_head) const {
  return (layer * options_.key_heads + key_head) * pool_->plane_stride();
}

}  // namespace sbs
