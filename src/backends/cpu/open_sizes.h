#pragma once

#include "backends/cpu/settings.h"
#include "tactics/provider.h"

// A layer with open sizes is compiled again for each new shape, with the tactic that was chosen for a typical
// one. Such a tactic must compile in microseconds, and its settings must suit every size.

namespace ridgeline::cpu {

/// Leaves only the first of `choices` as likely for a problem with open sizes. The others win at some sizes,
/// and a ranking at one of those would keep them for all.
void keep_safe_choices(std::vector<Settings>& choices, const Problem& problem, Depth depth);

/// Providers to which another leaves some layers, such as those with open sizes, if they take them. They must
/// outlive it.
class Rivals {
 public:
  explicit Rivals(const std::vector<std::unique_ptr<Provider>>& providers);

  /// The first that has a likely tactic for `problem`, or null.
  const Provider* first_to_take(const Problem& problem, const LayerKnobs& knobs,
                                int64_t workspace_limit) const;

 private:
  std::vector<const Provider*> providers_;
};

}  // namespace ridgeline::cpu
