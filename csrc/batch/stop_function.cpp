#include "batch/stop_function.hpp"

namespace sbs {
namespace {

constexpr std::size_t kMaxTokensOfCall = 1 << 22;

struct Asked {
  const Group* group;
  StopAnswers::Question question;
};

void ask(const StopFunction& function, std::span<const Asked> asked, std::size_t length,
         bool* stops) {
  std::vector<std::int64_t> tokens(asked.size() * length), inputs(asked.size());
  {
    Walker walker([&](std::size_t place, const Node& node) { tokens[place] = node.token; });
    for (std::size_t i = 0; i < asked.size(); ++i) {
      const auto& [group, question] = asked[i];
      walker.add(group->history(), group->prefixes()[question.parent].path(), i * length);
      tokens[i * length + length - 1] = question.token;
      inputs[i] = static_cast<std::int64_t>(group->first_input() + question.input);
    }
  }
  function({asked.size(), length, tokens.data(), inputs.data()}, stops);
}

}  // namespace

void consult(const StopFunction& function, std::vector<Group*>& groups, std::size_t depth) {
  std::vector<Asked> asked;
  for (Group* group : groups) {
    for (const auto& question : group->stop_answers().open()) asked.push_back({group, question});
  }
  const auto answers = std::make_unique<bool[]>(asked.size());
  const std::size_t most = divide_up(kMaxTokensOfCall, depth + 1);
  for (std::size_t first = 0; first < asked.size(); first += most) {
    ask(function, std::span(asked).subspan(first, std::min(most, asked.size() - first)), depth + 1,
        &answers[first]);
  }
  const bool* next = answers.get();
  std::size_t wrong = 0;
  for (Group* group : groups) {
    StopAnswers& stop_answers = group->stop_answers();
    const bool* own = std::exchange(next, next + stop_answers.open().size());
    if (!stop_answers.settle(own)) groups[wrong++] = group;
  }
  groups.resize(wrong);
}

}  // namespace sbs
