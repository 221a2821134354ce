#include "backends/cpu/open_sizes.h"

#include <algorithm>

namespace ridgeline::cpu {

bool has_open_sizes(const Problem& problem) {
  const auto is_open = [](const Operand& operand) { return operand.open != 0 || operand.open_strides != 0; };
  return std::ranges::any_of(problem.outputs, is_open) ||
         std::ranges::any_of(problem.inputs, [&](const auto& input) { return input && is_open(*input); });
}

void keep_safe_choices(std::vector<Settings>& choices, const Problem& problem, Depth depth) {
  if (depth == Depth::likely && has_open_sizes(problem)) choices.resize(1);
}

Rivals::Rivals(const std::vector<std::unique_ptr<Provider>>& providers) {
  for (const std::unique_ptr<Provider>& provider : providers) providers_.push_back(provider.get());
}

const Provider* Rivals::first_to_take(const Problem& problem, const LayerKnobs& knobs,
                                      int64_t workspace_limit) const {
  const auto found = std::ranges::find_if(providers_, [&](const Provider* provider) {
    return !provider->offer(problem, knobs, workspace_limit, Depth::likely).candidates.empty();
  });
  return found != providers_.end() ? *found : nullptr;
}

}  // namespace ridgeline::cpu
