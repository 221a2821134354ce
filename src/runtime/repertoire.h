#pragma once

#include "runtime/heuristic.h"
#include "tactics/open_problem.h"

namespace ridgeline {

/// The tactics of a layer whose sizes are open: the plan's for the typical sizes, and the heuristic's for a
/// few other regions. All pack their weights alike, and their code is ready. It is immutable.
class Repertoire {
 public:
  /// `query` is the layer's at the typical sizes, for which the plan has chosen `first`.
  Repertoire(Runtime& runtime, OpenProblem open, const Query& query, const Choice& first);

  /// For the layer at other sizes, by the tactic of the nearest region that takes them. If none does, the
  /// heuristic chooses one now, which may pack its weights in another way.
  std::shared_ptr<const Kernel> kernel_for(const Problem& problem) const;
  /// The tactic of that kernel.
  Tactic tactic_for(const Problem& problem) const;
  /// Whether the kernel of any region needs one.
  bool has_workspace() const { return has_workspace_; }

 private:
  /// The logarithms of the sizes of a layer's first two inputs and its output, and of the length that it
  /// works along.
  using Point = std::array<double, 4>;
  struct Region {
    Point centre;
    const Provider* provider;
    Tactic tactic;
  };
  static Point point_of(const Problem& problem);

  /// Both are null if no region's tactic takes it.
  std::pair<std::shared_ptr<const Kernel>, const Region*> known_kernel(const Problem& problem) const;
  void add_region(const Problem& problem);
  Query query_for(const Problem& problem) const { return {problem, {route_, sources_}, constraints_}; }

  Runtime& runtime_;
  Route route_;
  std::vector<std::string> sources_;
  Constraints constraints_;
  std::vector<Region> regions_;
  /// They keep their code loaded. The first is the plan's.
  std::vector<std::shared_ptr<const Kernel>> ready_;
  bool has_workspace_ = false, has_library_ = false;
};

/// Whether the two want the problem's constants in one form.
bool pack_alike(const Kernel& a, const Kernel& b, const Problem& problem);

}  // namespace ridgeline
