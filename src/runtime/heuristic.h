#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "heuristic/analytic.h"
#include "runtime/plan.h"
#include "runtime/runtime.h"

namespace ridgeline {

/// A tactic and its kernel.
struct Choice {
  Tactic tactic;
  std::shared_ptr<const Kernel> kernel;
};

/// What the functions below ask about one layer. They may be called from several threads at once.
struct Query {
  const Problem& problem;
  LayerKnobs knobs;
  Constraints constraints;
};

/// The provider's offer, less the candidates that the constraints rule out. If it throws Error, it declines.
Offer admissible_offer(const Provider& provider, const Query& query, Depth depth);

/// What all providers have for a query.
struct Ranking {
  struct Refusal {
    std::string provider;
    std::string reason;
  };

  /// The likely fastest first.
  std::vector<Ranked> tactics;
  std::vector<Refusal> refusals;
  /// Whether the first has its place because a knob asks for it.
  bool steered = false;
};
/// It compiles and runs nothing.
Ranking rank_query(Runtime& runtime, const Query& query, Depth depth);
/// The same among the providers that compile ahead, so it leaves the device alone.
Ranking rank_ahead(Runtime& runtime, const Query& query, Depth depth);

struct RankingTimes {
  /// What the libraries take to answer.
  double library_ms = 0;
  /// The rest, as the median of a few rankings from those answers. The first after a library's or a
  /// compiler's work also pays for tidying the heap that it left.
  double own_ms = 0;
};
/// The ranking of the likely tactics, and how long it takes.
std::pair<Ranking, RankingTimes> timed_ranking(Runtime& runtime, const Query& query);

/// The tactic's kernel if it compiles and fits the workspace limit. Else null, and `failure` says why.
std::shared_ptr<const Kernel> usable_kernel(Runtime& runtime, const Query& query, const Tactic& tactic,
                                            std::string& failure);

/// The first usable candidate of the ranking. Those that `allowed` refuses are passed over. If there is none,
/// `failures` says why for each.
std::optional<Choice> first_usable(Runtime& runtime, const Query& query, Depth depth,
                                   const std::function<bool(const Tactic&)>& allowed,
                                   std::vector<std::string>& failures);

/// `first_usable` for a layer that must have a tactic. If the constraints leave it none, it is a UserError.
Choice heuristic_choice(Runtime& runtime, const Query& query,
                        const std::function<bool(const Tactic&)>& allowed = {});

/// The kernels for a stored plan's layers, which are the `layer_nodes` of `graph`, compiled in parallel. A
/// tactic that cannot be had here is chosen again by heuristic, with a warning; an empty one, without.
std::vector<Choice> stored_choices(Runtime& runtime, const Graph& graph, const Plan& plan);

}  // namespace ridgeline
