#include "backends/cpu/open_sizes.h"

#include <algorithm>

namespace ridgeline::cpu {

void keep_safe_choices(std::vector<Settings>& choices, const Problem& problem, Depth depth) {
  if (depth == Depth::likely && is_open(problem)) choices.resize(1);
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
