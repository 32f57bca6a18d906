#include "flat/flat.hpp"
#include "sampling/perturbed_row.hpp"
#include "search/workspace.hpp"

namespace sbs {
namespace {

// Calls `body(row, workspace)` for each row, spreading the rows when there are enough of them.
template <class Body>
void for_rows(const Matrix& matrix, std::size_t k, Team& team, const Body& body) {
  const std::size_t size = matrix.logits.first.size;
  const double each = row_nanoseconds(size) + 20.0 * std::min(k, size);
  const std::size_t threads = matrix.rows > 1 ? team.workers.threads_for(each * matrix.rows) : 1;
  team.for_each(matrix.rows, threads, team.lead(), body);
}

// TopK::select over `size` values, which `read(begin, count, workspace)` gives a part at a time.
// A part stays in cache for both of the passes over it, and parts can go to different threads.
template <class Read>
std::span<const Ranked> select_best(std::size_t size, std::size_t k, Team& team, Workspace& own,
                                    const Read& read) {
  const std::size_t parts = size / std::max<std::size_t>(1 << 18, 512 * k);
  if (parts < 2) return own.sampling.top_k.select(read(0, size, own), k);

  const auto start_of = [&](std::size_t part) {
    return part == parts ? size : part * size / parts / kLine * kLine;
  };
  const std::span finalists(own.finalists.room_for(parts * k), parts * k);
  const std::size_t threads = team.workers.threads_for(row_nanoseconds(size));
  team.for_each(parts, threads, own, [&](std::size_t part, Workspace& workspace) {
    const std::size_t begin = start_of(part), count = start_of(part + 1) - begin;
    Ranked* out = &finalists[part * k];
    out->value = std::numeric_limits<double>::quiet_NaN();  // stays if the part holds NaN
    for (const Ranked& item : workspace.sampling.top_k.select(read(begin, count, workspace), k)) {
      *out++ = {item.value, static_cast<std::uint32_t>(begin + item.index)};
    }
  });
  for (std::size_t part = 0; part < parts; ++part) {
    if (std::isnan(finalists[part * k].value)) return {};
  }
  own.sampling.top_k.sort(finalists, k);
  return finalists.first(k);
}

// The best k of a row's perturbed log-probabilities. Few can be among them, and a bound that
// needs no logarithm rules out the rest.
std::span<const Ranked> select_perturbed(const PerturbedRow& row, std::size_t k, Team& team,
                                         Workspace& own) {
  const std::size_t contenders = k + k / 8 + 4;
  if (8 * contenders < row.size()) {
    const auto bounds = [&](std::size_t begin, std::size_t count, Workspace& workspace) {
      return row.bounds(begin, count, workspace.sampling.row_copy);
    };
    const auto bounded = select_best(row.size(), contenders, team, own, bounds);
    if (bounded.empty()) return {};
    const double highest_left_out = row.to_score(bounded.back().value);
    const std::span scored(own.contenders.room_for(contenders), contenders);
    row.score(bounded, scored);
    own.sampling.top_k.sort(scored, k);
    if (scored[k - 1].value > highest_left_out) return scored.first(k);
  }
  return select_best(row.size(), k, team, own,
                     [&](std::size_t begin, std::size_t count, Workspace& workspace) {
                       return row.scores(begin, count, workspace.sampling.row_copy);
                     });
}

}  // namespace

void top_k(const Matrix& matrix, std::size_t k, std::int64_t* indices, void* values, Team& team) {
  for_rows(matrix, k, team, [&](std::size_t r, Workspace& own) {
    const Values row = matrix.logits.row(r);
    const auto best = select_best(
        row.size, k, team, own,
        [&](std::size_t begin, std::size_t count, Workspace&) { return row.slice(begin, count); });
    if (best.empty()) throw std::invalid_argument("values contain NaN: row " + std::to_string(r));
    for (std::size_t i = 0; i < k; ++i) indices[r * k + i] = best[i].index;
    row.gather(
        k, [&](std::size_t i) { return best[i].index; },
        static_cast<std::byte*>(values) + r * k * item_size(row.dtype));
  });
}

void gumbel_top_k(const Matrix& matrix, std::size_t k, double temperature, std::uint64_t seed,
                  std::int64_t* indices, double* gumbels, Team& team) {
  const Softmax softmax = make_softmax(temperature);
  for_rows(matrix, k, team, [&](std::size_t r, Workspace& own) {
    const Values logits = matrix.logits.row(r);
    own.tiles.scan(logits, softmax, team.workers);
    if (!own.tiles.valid()) throw InvalidRow(r, kNotFinite);
    std::span<const Ranked> best;
    if (own.tiles.total() > 0) {
      const Noise noise = Noise::of_root(Noise::spread(seed, r));
      const PerturbedRow row(logits, softmax, Normalizer::of(own.tiles), noise);
      best = select_perturbed(row, std::min(k, row.size()), team, own);
      if (std::ranges::any_of(best, PerturbedRow::is_coarse))
        best = row.select_finely(best.size(), own.contenders);
    }
    for (std::size_t i = 0; i < k; ++i) {
      const bool drawn = i < best.size() && best[i].value > -kInfinity;
      indices[r * k + i] = drawn ? std::int64_t{best[i].index} : -1;
      gumbels[r * k + i] = drawn ? best[i].value : -kInfinity;
    }
  });
}

}  // namespace sbs
