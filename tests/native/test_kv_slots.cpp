// Slots last as long as they are held, and no longer.
#include <optional>
#include <thread>

#include "check.hpp"
#include "model/kv_slots.hpp"

namespace {

using namespace sbs;

auto new_pool() { return std::make_shared<SlotPool>(1, 64); }

TEST(slots_last_only_while_a_row_needs_them) {
  const auto pool = new_pool();
  std::optional<KvSlots> rows(KvSlots(pool).chain(200).slice(199, 200));
  const std::int64_t fork[] = {0, 0, 0}, second[] = {1};
  for (int step = 0; step < 50; ++step) rows.emplace(rows->children(fork).children(second));
  CHECK(pool->in_use() == 300);
  rows.reset();
  CHECK(pool->in_use() == 0);
}

TEST(slots_may_be_dropped_on_another_thread) {
  const auto pool = new_pool();
  const KvSlots prompt = KvSlots(pool).chain(3);
  std::vector<KvSlots> earlier, later;
  for (int i = 0; i < 1000; ++i) earlier.push_back(prompt.chain(5));
  std::thread dropping([&] { earlier.clear(); });
  for (int i = 0; i < 2000; ++i) {
    later.push_back(prompt.chain(5).ancestor(4));
    if (i % 100 == 0) pool->trim();
  }
  dropping.join();
  CHECK(pool->in_use() == 3 + 2000 * 2);
}

TEST(trimming_frees_only_blocks_that_nothing_holds) {
  const auto pool = new_pool();
  std::optional<KvSlots> early(KvSlots(pool).chain(1000));
  const KvSlots late = KvSlots(pool).chain(5);
  *pool->memory(late.list()[0]) = std::byte{7};
  early.reset();
  pool->trim();
  CHECK(pool->vacant() < 128);
  const KvSlots again = KvSlots(pool).chain(2000);
  for (const Slot slot : again.list()) *pool->memory(slot) = std::byte{0};
  CHECK(*pool->memory(late.list()[0]) == std::byte{7} && pool->in_use() == 2005);
}

TEST(slots_check_their_indices) {
  const auto pool = new_pool();
  const KvSlots rows = KvSlots(pool).chain(2);
  const std::int64_t beyond[] = {0, 2}, negative[] = {-1};
  CHECK(is_refused([&] { rows.children(beyond); }) && is_refused([&] { rows.children(negative); }));
  CHECK(is_refused([&] { rows.slice(1, 3); }) && is_refused([&] { rows.ancestor(2); }));
  CHECK(pool->in_use() == 2);
}

}  // namespace
