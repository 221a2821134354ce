#include "tuner/verdict.h"

#include <algorithm>
#include <tuple>

#include "knobs/route_text.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

struct Entry {
  const Trial* trial;
  /// The share of the default route's time that it is credited with.
  double credit;
  /// Whether it lost to the run's leader without meeting it in the finals.
  bool passed;
  double relative;

  auto order() const { return std::tuple(credit, passed, !trial->route.empty(), relative, trial->id); }
};

}  // namespace

std::vector<const Trial*> ranking(const Ledger& ledger) {
  const Standings standings = ledger.standings();
  const Trial* standard = standings.default_trial();
  if (standard == nullptr) return {};

  std::vector<Entry> entries;
  double leader = std::numeric_limits<double>::infinity();
  for (const Trial& trial : ledger.trials()) {
    if (!trial.measured() || trial.same_as != 0 || !ledger.competes(trial)) continue;
    const Finalist* finalist = standings.finalist(trial);
    const bool stands =
        standings.run().finalists.empty() ? &trial == ledger.incumbent() : finalist != nullptr;
    const double relative = standings.relative(trial);
    const double noise = finalist != nullptr ? finalist->noise : ledger.compare(trial, *standard).noise;
    // An incumbent beat each one before it beyond noise, starting with the default route.
    const bool gains = Comparison{relative, noise}.faster() || (stands && finalist == nullptr);
    const double credit = gains ? relative : std::max(relative, 1.0);
    entries.push_back({&trial, credit, ledger.admitted(trial) && !stands, relative});
    if (ledger.admitted(trial) && stands) leader = std::min(leader, credit);
  }
  for (Entry& entry : entries) {
    if (entry.passed) entry.credit = std::max(entry.credit, leader);
  }
  std::ranges::sort(entries, {}, &Entry::order);

  std::vector<const Trial*> ranked;
  for (const Entry& entry : entries) ranked.push_back(entry.trial);
  return ranked;
}

void crown(Run& run, const Ledger& ledger, const Gate& gate) {
  const Standings standings(run, ledger.trials(), gate);
  const std::vector<const Trial*> ranked = ranking(ledger);
  const auto winner =
      std::ranges::find_if(ranked, [&](const Trial* trial) { return standings.eligible(*trial); });
  run.winner = 0;
  run.precision_baseline = 0;
  if (winner == ranked.end()) return;
  run.winner = (*winner)->id;
  const Trial* baseline = ledger.latest(precision_only(parse_route((*winner)->route)));
  if (baseline != nullptr && baseline->measured()) run.precision_baseline = ledger.original(*baseline).id;
}

Metric usual_metric(const Run& run) {
  const std::vector<Tolerance>& all = run.gate.tolerances;
  const bool one =
      !all.empty() && std::ranges::count(all, all[0].metric, &Tolerance::metric) == std::ssize(all);
  return one ? all[0].metric : Metric::rel_l2;
}

Gate uniform_gate(const Run& run, double limit) {
  Gate gate = run.gate;
  const auto repeated = std::ranges::unique(gate.tolerances, {}, &Tolerance::output);
  gate.tolerances.erase(repeated.begin(), repeated.end());
  const Metric metric = usual_metric(run);
  for (Tolerance& tolerance : gate.tolerances) {
    tolerance.metric = metric;
    tolerance.limit = limit;
  }
  return gate;
}

std::vector<int64_t> frontier(const Run& run, const std::deque<Trial>& trials) {
  return frontier(run, trials, uniform_gate(run, std::numeric_limits<double>::infinity()));
}

std::vector<int64_t> frontier(const Run& run, const std::deque<Trial>& trials, const Gate& open) {
  const Standings standings(run, trials, open);
  if (standings.unrecorded() != nullptr) return {};
  const Ledger ledger(run, trials);
  std::vector<int64_t> ids;
  double least = 0;
  for (const Trial* trial : ranking(ledger)) {
    const double loss = standings.worst_loss(*trial);
    if (!standings.eligible(*trial) || (!ids.empty() && loss >= least)) continue;
    ids.push_back(trial->id);
    least = loss;
  }
  return ids;
}

}  // namespace ridgeline
