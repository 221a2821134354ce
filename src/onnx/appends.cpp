#include "onnx/appends.h"

#include <algorithm>
#include <ranges>

namespace ridgeline::importer {

std::vector<ValueId> Appends::tensors() const {
  std::vector<ValueId> tensors = state_;
  std::erase_if(tensors, is_sequence);
  return tensors;
}

std::vector<ValueId> Appends::within(const std::vector<ValueId>& tensors) {
  std::vector<ValueId> state;
  auto next = tensors.begin();
  for (size_t i = 0; i < state_.size(); ++i) {
    if (is_sequence(state_[i])) earlier_[i] = {c_.sequence_of({}), Run::Kind::earlier};
    state.push_back(is_sequence(state_[i]) ? c_.sequence_of({earlier_[i]}) : *next++);
  }
  return state;
}

std::vector<ValueId> Appends::take(const Body& body, std::vector<ValueId>& results) {
  std::vector<ValueId> joined;
  for (const auto& [place, earlier] : earlier_) {
    const Runs runs = is_sequence(results[place]) ? c_.runs_of(results[place]) : Runs();
    if (runs.empty() || runs.front() != earlier)
      throw UserError("its body does more to carried value {} than add items at its end", place);
    if (runs.size() == 1) continue;
    const std::optional<Run>& added = added_[place] =
        one_run(c_, {runs.begin() + 1, runs.end()}, std::bind_front(&Body::varies, &body));
    if (!added) throw UserError("the items of carried value {} may differ in several sizes", place);
    joined.push_back(added->kind == Run::Kind::stack ? added->value : c_.moved(added->value, added->axis, 0));
    if (added->kind == Run::Kind::ragged) joined.push_back(added->lengths);
  }
  for (const auto& [place, earlier] : std::views::reverse(earlier_))
    results.erase(results.begin() + static_cast<ptrdiff_t>(place));
  joined_ = std::ssize(joined);
  return joined;
}

std::vector<ValueId> Appends::outputs(std::vector<ValueId> left) const {
  const std::vector<ValueId> joined(left.end() - joined_, left.end());
  left.resize(left.size() - joined.size());
  auto next = joined.begin();
  for (const auto& [place, earlier] : earlier_) {
    Runs runs = c_.runs_of(state_[place]);
    if (const std::optional<Run>& added = added_[place]) {
      const ValueId all = *next++;
      runs.push_back(added->kind == Run::Kind::stack
                         ? Run{all, Run::Kind::stack}
                         : ragged_run(c_, c_.moved(all, 0, added->axis), added->axis, *next++));
    }
    left.insert(left.begin() + static_cast<ptrdiff_t>(place), c_.sequence_of(std::move(runs)));
  }
  return left;
}

}  // namespace ridgeline::importer
