#pragma once

#include <algorithm>
#include <set>

#include "ir/findings.h"
#include "ir/graph.h"

namespace ridgeline::passes {

/// Gathers the nodes that stay wider than was asked, by reason.
class WideReport {
 public:
  void add(const Node& node, const std::string& reason) {
    auto entry = std::ranges::find(entries_, reason, &KeptWide::reason);
    if (entry == entries_.end()) entry = entries_.insert(entry, {{}, reason});
    for (const std::string& name : node.sources) {
      if (reported_.insert({reason, name}).second) entry->sources.push_back(name);
    }
  }

  const std::vector<KeptWide>& entries() const { return entries_; }

 private:
  std::vector<KeptWide> entries_;
  std::set<std::pair<std::string, std::string>> reported_;
};

}  // namespace ridgeline::passes
