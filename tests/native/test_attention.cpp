// Attention against a scalar twin, and the same bits however the rows are grouped.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <random>

#include "check.hpp"
#include "model/attention.hpp"
#include "model/dispatch.hpp"
#include "numbers.hpp"

namespace {

using namespace sbs;

constexpr std::size_t kLayer = 1;

// Runs rows through an attention, and keeps each slot's queries, keys and values for the twin.
class Model {
 public:
  explicit Model(const AttentionShape& shape, std::size_t threads = 1)
      : attention(shape), o_(shape), threads_(threads) {}

  Numbers run(const std::vector<AttentionPlan::Part>& parts) {
    Numbers matrix = rows_of(parts);
    const AttentionPlan plan = attention.plan(parts);
    const FloatRows rows{matrix.data(), plan.rows.size(), width()};
    attention.store(kLayer, plan, rows.from_column(outputs()), threads_);
    Numbers out(rows.count * outputs());
    attention.attend(kLayer, plan, rows, {out.data(), rows.count, outputs()}, threads_);
    return out;
  }

  // Checks every `stride`th row.
  void check(const std::vector<AttentionPlan::Part>& parts, std::size_t stride = 1) {
    const Numbers together = run(parts);
    const float* next = together.data();
    for (const auto& [rows, is_prefill] : parts) {
      for (std::size_t r = 0; r < rows->list().size(); ++r, next += outputs()) {
        if (r % stride != 0) continue;
        const KvSlots row = rows->slice(r, r + 1);
        const Numbers alone = run({{&row, is_prefill}});
        CHECK(std::equal(alone.begin(), alone.end(), next));
        compare(next, row.list()[0], row.list()[0]);
      }
    }
  }

  // Each of the `source`'s rows reads all of them, as in an encoder.
  void check_source(const KvSlots& source, std::optional<DType> dtype) {
    Numbers matrix = rows_of({{&source}});
    const std::size_t length = source.list().size(), size = o_.padded_size();
    const FloatRows rows{matrix.data(), length, width()};
    KeyBlocks blocks;
    blocks.reset(dtype, size, o_.key_heads, 0, length);
    FlashAttention flash;
    const FlashAttention::Packing packing{&blocks, 0, 0, blocks.end_block()};
    flash.pack(o_, {&packing, 1}, threads_,
               [&](auto, auto head, auto first, auto count, float* keys, float* values) {
                 std::fill_n(keys, count * size, 0.f);
                 std::fill_n(values, count * size, 0.f);
                 for (std::size_t k = 0; k < count; ++k) {
                   const float* key = rows[first + k] + outputs() + head * o_.head_size;
                   std::copy_n(key, o_.head_size, keys + k * size);
                   std::copy_n(key + o_.key_heads * o_.head_size, o_.head_size, values + k * size);
                 }
               });
    const auto attend = [&](std::size_t first, std::size_t count) {
      Numbers out(length * outputs());
      const FlashRows run{first, count, first, &blocks};
      flash.attend(o_, kLayer, {&run, 1}, rows, {out.data(), length, outputs()}, threads_);
      return out;
    };
    const Numbers together = attend(0, length);
    for (std::size_t r = 0; r < length; r += 29) {
      const float* out = &together[r * outputs()];
      CHECK(std::equal(out, out + outputs(), attend(r, 1).begin() + r * outputs()));
      compare(out, source.list()[r], source.list().back());
    }
  }

  Attention attention;
  float key_offset = 0;  // of each key's first number, as real models' keys have outliers

 private:
  std::size_t outputs() const { return o_.query_heads * o_.head_size; }
  std::size_t width() const { return outputs() + 2 * o_.key_heads * o_.head_size; }

  Numbers rows_of(const std::vector<AttentionPlan::Part>& parts) {
    Numbers matrix;
    for (const AttentionPlan::Part& part : parts) {
      for (const Slot slot : part.rows->list()) {
        if (!rows_.contains(slot)) (rows_[slot] = normal(width(), slot))[outputs()] += key_offset;
        matrix.insert(matrix.end(), rows_[slot].begin(), rows_[slot].end());
      }
    }
    return matrix;
  }

  void compare(const float* out, Slot row, Slot end) const {
    const std::vector<double> expected = twin(row, end);
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK(std::abs(out[i] - expected[i]) < (o_.is_rounded ? 4e-2 : 2e-5));
  }

  std::vector<double> head(Slot slot, std::size_t index, bool rotated) const {
    const float* from = &rows_.at(slot)[index * o_.head_size];
    std::vector<double> numbers(from, from + o_.head_size);
    const Rotary rotary = rotated && !o_.rotaries.empty() ? o_.rotaries[kLayer] : Rotary();
    const std::size_t half = rotary.frequencies.size();
    for (std::size_t i = 0; i < half; ++i) {
      const double angle =
          static_cast<float>(attention.pool().position(slot)) * rotary.frequencies[i];
      numbers[i] = rotary.scale * (from[i] * std::cos(angle) - from[half + i] * std::sin(angle));
      numbers[half + i] =
          rotary.scale * (from[half + i] * std::cos(angle) + from[i] * std::sin(angle));
    }
    return numbers;
  }

  std::vector<double> twin(Slot row, Slot end) const {
    const SlotPool& pool = attention.pool();
    std::vector<double> out;
    for (std::size_t h = 0; h < o_.query_heads; ++h) {
      const std::size_t key_head = o_.query_heads + h / (o_.query_heads / o_.key_heads);
      const auto query = head(row, h, true);
      std::vector<double> sums(o_.head_size);
      double total = 0;
      std::size_t read = 0;
      for (Slot slot = end; slot != kNoSlot; slot = pool.parent(slot)) {
        const auto key = head(slot, key_head, true),
                   value = head(slot, key_head + o_.key_heads, false);
        double score = 0;
        for (std::size_t i = 0; i < o_.head_size; ++i)
          score += query[i] * key[i] * o_.scales[kLayer];
        if (const int offsets = o_.bias.size() / o_.query_heads) {
          const int offset = int(pool.position(slot)) - int(pool.position(row)),
                    reach = offsets / 2;
          score += o_.bias[h * offsets + std::clamp(offset, -reach, reach) + reach];
        }
        total += std::exp(score);
        for (std::size_t i = 0; i < o_.head_size; ++i) sums[i] += std::exp(score) * value[i];
        if (++read == o_.windows[kLayer]) break;
      }
      for (const double sum : sums) out.push_back(sum / total);
    }
    return out;
  }

  const AttentionShape o_;
  ThreadPool threads_;
  std::map<Slot, Numbers> rows_;
};

AttentionShape shape(std::size_t query_heads, std::size_t key_heads, std::size_t size) {
  return {query_heads, key_heads, size, {9, 1 / std::sqrt(float(size))}, {1, 0}};
}

void check_a_search(const AttentionShape& shape) {
  Model model(shape);
  const KvSlots none = model.attention.no_slots();
  const KvSlots first = none.chain(2 * kBlockKeys + 22), second = none.chain(3);
  for (const bool is_prefill : {true, false}) model.check({{&first, is_prefill}, {&second}}, 32);
  std::vector<KvSlots> steps;
  steps.push_back(first.slice(69, 70));
  std::mt19937 random(1);
  for (const std::size_t rows : {2, 7, 18, 5, 5, 1}) {
    std::vector<std::int64_t> parents(rows);
    for (auto& parent : parents) parent = random() % steps.back().list().size();
    steps.push_back(steps.back().children(parents));
    model.check({{&steps.back()}, {&second, true}});
  }
}

TEST(attention_at_any_head_size) {
  for (const std::size_t size : {1, 6, 16, 40, 64, 112}) check_a_search(shape(1, 1, size));
  for (const std::size_t heads : {2, 3, 5}) check_a_search(shape(2 * heads, 2, 20));
}

TEST(attention_with_rotation_window_bias_and_rounding) {
  AttentionShape options = shape(4, 2, 24);
  for (const std::size_t pairs : {0, 5, 12}) {
    options.rotaries = {{normal(12, 3)}, {normal(pairs, 1), 0.9f}};
    check_a_search(options);
  }
  options.bias = normal(4 * 9, 2);
  for (const std::uint32_t window : {1, 3, 140, 21}) {
    options.windows[kLayer] = window;
    check_a_search(options);
  }
  options.is_rounded = true;
  check_a_search(options);
}

TEST(flash_attention_with_each_int8_matmul) {
  const MatmulKernel* const chosen = chosen_int8_matmul;
  AttentionShape options = shape(2, 1, 40);
  options.is_rounded = true;
  std::optional<Numbers> first_result;
  for (const MatmulKernel* kernel : supported_int8_matmuls()) {
    chosen_int8_matmul = kernel;
    Model model(options), outlying(options);
    const KvSlots prompt = model.attention.no_slots().chain(2 * kBlockKeys + 7);
    model.check({{&prompt, true}}, 43);
    const Numbers result = model.run({{&prompt, true}});
    CHECK(result == first_result.value_or(result));
    first_result = result;
    // Without the loss of their mean, these keys would have only a few levels left.
    outlying.key_offset = 100;
    outlying.check_source(outlying.attention.no_slots().chain(2 * kBlockKeys + 7), std::nullopt);
  }
  chosen_int8_matmul = chosen;
}

TEST(flash_attention_to_a_source) {
  AttentionShape options = shape(2, 2, 20);
  options.bias = normal(2 * 9, 2);
  for (const std::size_t length : {1, 19, 128, 150}) {
    for (const DType dtype : {DType::float32, DType::bfloat16}) {
      options.is_rounded = dtype == DType::bfloat16;
      Model model(options);
      model.check_source(model.attention.no_slots().chain(length), dtype);
    }
  }
}

TEST(attention_with_long_tails) {
  Model model(shape(2, 1, 16));
  std::optional<KvSlots> rows(model.attention.no_slots().chain(1));
  for (int depth = 0; depth < 40; ++depth) {
    const std::int64_t forks[] = {0, 0, 0}, straight[] = {0, 1, 2};
    model.run({{&*rows}});
    rows.emplace(rows->children(depth == 0 ? forks : straight));
  }
  model.check({{&*rows}});
}

TEST(attention_on_threads) {
  const auto result = [](std::size_t threads, bool is_prefill) {
    Model model(shape(4, 2, 64), threads);
    const KvSlots prompt = model.attention.no_slots().chain(200);
    return model.run({{&prompt, is_prefill}});
  };
  CHECK(result(4, false) == result(1, false));
  CHECK(result(4, true) == result(1, true));
}

TEST(attention_checks_its_shape_and_slots) {
  const Attention ours(shape(1, 1, 4)), theirs(shape(1, 1, 4));
  const std::int64_t twice[] = {0, 0};
  const KvSlots other = theirs.no_slots().chain(2),
                forks = ours.no_slots().chain(1).children(twice);
  using Parts = std::vector<AttentionPlan::Part>;
  CHECK(is_refused([&] { ours.plan(Parts{{&other}}); }));
  CHECK(is_refused([&] { ours.plan(Parts{{&forks, true}}); }));
  CHECK(is_refused([&] { Attention(shape(3, 2, 4)); }));
}

}  // namespace
