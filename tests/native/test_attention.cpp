// Attention against a scalar twin, and the same bits however the rows are grouped.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <random>
#include <thread>

#include "check.hpp"
#include "model/attention.hpp"

namespace {

using namespace sbs;
using Numbers = std::vector<float>;

constexpr std::size_t kLayer = 1;

Numbers normal(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> draw;
  Numbers numbers(count);
  for (float& number : numbers) number = draw(random);
  return numbers;
}

// Runs rows through an attention, and keeps each slot's queries, keys and values for the twin.
class Model {
 public:
  explicit Model(const Attention::Options& options) : attention(options), o_(options) {}

  Numbers run(const std::vector<AttentionPlan::Part>& parts) {
    Numbers matrix;
    for (const AttentionPlan::Part& part : parts) {
      for (const Slot slot : part.rows->list()) {
        const Numbers& row = rows_.try_emplace(slot, normal(width(), slot)).first->second;
        matrix.insert(matrix.end(), row.begin(), row.end());
      }
    }
    const AttentionPlan plan = attention.plan(parts);
    const std::size_t count = plan.rows.size(), queries = o_.query_heads * o_.head_size;
    attention.store(kLayer, plan, {matrix.data() + queries, count, width() - queries, width()});
    Numbers out(count * queries);
    attention.attend(kLayer, plan, {matrix.data(), count, width(), width()}, out.data());
    return out;
  }

  void check(const std::vector<AttentionPlan::Part>& parts) {
    const Numbers together = run(parts);
    const float* next = together.data();
    for (const auto& [rows, source] : parts) {
      for (std::size_t r = 0; r < rows->list().size(); ++r) {
        const KvSlots row = rows->slice(r, r + 1);
        const Slot slot = row.list()[0];
        const Numbers alone = run({{&row, source}});
        const auto expected = twin(slot, source ? source->list().back() : slot);
        for (std::size_t i = 0; i < alone.size(); ++i) {
          CHECK(alone[i] == *next++);
          CHECK(std::abs(alone[i] - expected[i]) < (o_.stored == DType::float32 ? 2e-5 : 4e-2));
        }
      }
    }
  }

  Attention attention;

 private:
  std::size_t width() const { return (o_.query_heads + 2 * o_.key_heads) * o_.head_size; }

  std::vector<double> head(Slot slot, std::size_t index, bool rotated) const {
    const float* from = &rows_.at(slot)[index * o_.head_size];
    std::vector<double> numbers(from, from + o_.head_size);
    const std::size_t half = rotated ? o_.frequencies.size() : 0;
    for (std::size_t i = 0; i < half; ++i) {
      const double angle = static_cast<float>(attention.pool().position(slot)) * o_.frequencies[i];
      numbers[i] = from[i] * std::cos(angle) - from[half + i] * std::sin(angle);
      numbers[half + i] = from[half + i] * std::cos(angle) + from[i] * std::sin(angle);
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

  const Attention::Options o_;
  std::map<Slot, Numbers> rows_;
};

Attention::Options shape(std::size_t query_heads, std::size_t key_heads, std::size_t size) {
  return {query_heads, key_heads, size, {9, 1 / std::sqrt(float(size))}, {1, 0}};
}

void check_a_search(const Attention::Options& options) {
  Model model(options);
  const KvSlots none = model.attention.no_slots();
  const KvSlots first = none.chain(70), second = none.chain(3), source = none.chain(19);
  model.check({{&first}, {&second}});
  model.check({{&source, &source}});
  std::vector<KvSlots> steps;
  steps.push_back(first.slice(69, 70));
  std::mt19937 random(1);
  for (const std::size_t rows : {2, 7, 18, 5, 5, 1}) {
    std::vector<std::int64_t> parents(rows);
    for (auto& parent : parents) parent = random() % steps.back().list().size();
    steps.push_back(steps.back().children(parents));
    model.check({{&steps.back()}, {&second}, {&second, &source}});
  }
}

TEST(attention_at_any_head_size) {
  for (const std::size_t size : {1, 6, 16, 40, 64, 112}) check_a_search(shape(1, 1, size));
  for (const std::size_t heads : {2, 3, 5}) check_a_search(shape(2 * heads, 2, 20));
}

TEST(attention_with_rotation_window_bias_and_bfloat16) {
  Attention::Options options = shape(4, 2, 24);
  options.frequencies = normal(12, 1);
  check_a_search(options);
  options.bias = normal(4 * 9, 2);
  for (const std::uint32_t window : {1, 3, 21}) {
    options.windows[kLayer] = window;
    check_a_search(options);
  }
  options.stored = DType::bfloat16;
  check_a_search(options);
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
  const auto result = [](std::size_t threads) {
    Attention::Options options = shape(4, 2, 64);
    options.threads = threads;
    Model model(options);
    const KvSlots prompt = model.attention.no_slots().chain(400);
    return model.run({{&prompt}});
  };
  CHECK(result(4) == result(1));
}

TEST(slots_last_only_while_a_row_needs_them) {
  const Attention attention(shape(1, 1, 4));
  std::optional<KvSlots> rows(attention.no_slots().chain(200).slice(199, 200));
  const std::int64_t fork[] = {0, 0, 0}, second[] = {1};
  for (int step = 0; step < 50; ++step) rows.emplace(rows->children(fork).children(second));
  CHECK(attention.pool().in_use() == 300);
  rows.reset();
  CHECK(attention.pool().in_use() == 0);
}

TEST(slots_may_be_dropped_on_another_thread) {
  const Attention attention(shape(1, 1, 4));
  const KvSlots prompt = attention.no_slots().chain(3);
  std::vector<KvSlots> earlier, later;
  for (int i = 0; i < 1000; ++i) earlier.push_back(prompt.chain(5));
  std::thread dropping([&] { earlier.clear(); });
  for (int i = 0; i < 2000; ++i) later.push_back(prompt.chain(5).ancestor(4));
  dropping.join();
  CHECK(attention.pool().in_use() == 3 + 2000 * 2);
}

TEST(attention_checks_its_indices) {
  const auto is_refused = [](const auto& call) {
    try {
      call();
    } catch (const std::invalid_argument&) {
      return true;
    }
    return false;
  };
  Attention ours(shape(1, 1, 4)), theirs(shape(1, 1, 4));
  const KvSlots rows = ours.no_slots().chain(2), none = ours.no_slots(),
                other = theirs.no_slots().chain(2);
  using Parts = std::vector<AttentionPlan::Part>;
  const AttentionPlan plan = ours.plan(Parts{{&rows}}), crossed = ours.plan(Parts{{&other, &rows}});
  Numbers numbers(16);
  const Attention::Matrix matrix{numbers.data(), 2, 8, 8};
  const std::int64_t beyond[] = {0, 2}, negative[] = {-1};
  CHECK(is_refused([&] { rows.children(beyond); }) && is_refused([&] { rows.children(negative); }));
  CHECK(is_refused([&] { rows.slice(1, 3); }) && is_refused([&] { rows.ancestor(2); }));
  CHECK(is_refused([&] { ours.plan(Parts{{&other}}); }));
  CHECK(is_refused([&] { ours.plan(Parts{{&rows, &none}}); }));
  CHECK(is_refused([&] { ours.store(2, plan, matrix); }));
  CHECK(is_refused([&] { ours.store(0, crossed, matrix); }));
  CHECK(is_refused([&] { theirs.store(0, plan, matrix); }));
  CHECK(is_refused([&] { ours.store(0, plan, {numbers.data(), 2, 7, 8}); }));
  CHECK(is_refused([&] { ours.attend(0, plan, {numbers.data(), 1, 8, 8}, numbers.data()); }));
  CHECK(is_refused([&] { Attention(shape(3, 2, 4)); }));
  CHECK(ours.pool().in_use() == 2);
}

}  // namespace
