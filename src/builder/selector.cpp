#include "builder/selector.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "builder/measurer.h"
#include "builder/policy.h"
#include "knobs/builder_knobs.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

/// So many tactics are timed again in place, if they take at most this many times the winner's time alone.
constexpr size_t most_rivals = 4;
constexpr double within_reach = 1.4;
/// How many tactics of each provider a message lists.
constexpr size_t listed_tactics = 6;

/// The state of one job's choice.
struct Decision {
  const Job* job = nullptr;
  /// The knob `tactic`, or "" if it leaves the choice open.
  std::string pin;
  /// First the heuristic's.
  std::optional<Choice> choice;
  /// What may be timed, the heuristic's choice first, and what is kept for when all of those fail.
  std::vector<Tactic> candidates;
  std::vector<Tactic> reserves;
  bool listed_in_time = true;

  bool admits(const Tactic& tactic) const {
    return pin.empty() || pin == tactic.provider || pin == tactic.id();
  }
};

class Selector {
 public:
  Selector(Runtime& runtime, TimingCache& cache, const Graph& graph, const Route& route,
           const Constraints& constraints, const Pacing& pacing)
      : runtime_(runtime),
        cache_(cache),
        graph_(graph),
        nodes_(layer_nodes(graph)),
        route_(route),
        constraints_(constraints),
        pacing_(pacing),
        jobs_(jobs_of(graph, route, runtime.device().info().kind)) {
    for (const Job& job : jobs_) {
      const std::string_view pin = route.get(knobs::tactic, job.node->sources);
      decisions_.push_back({&job, pin == knobs::tactic.default_value ? "" : Tactic::from_id(pin).id()});
      known_.push_back(&cache.find(job.key));
    }
  }

  Selection select() {
    parallel_for(decisions_.size(), runtime_.threads(), [&](size_t i) { choose_first(i); });
    settle_misfit_pins();
    parallel_for(decisions_.size(), runtime_.threads(), [&](size_t i) { list_candidates(decisions_[i]); });

    Selection selection{std::vector<Choice>(nodes_.size())};
    std::vector<size_t> open;
    for (size_t i = 0; i < decisions_.size(); ++i) {
      if (decisions_[i].candidates.size() > 1) open.push_back(i);
      if (!decisions_[i].listed_in_time) ++selection.unmeasured;
    }
    open = decide(open, selection);
    for (const size_t i : open) {
      std::ranges::copy(decisions_[i].reserves, std::back_inserter(decisions_[i].candidates));
    }
    decide(open, selection);
    for (size_t i = 0; i < decisions_.size(); ++i) replace_if_faulty(i);

    for (const Decision& decision : decisions_) {
      for (const size_t layer : decision.job->layers) selection.choices[layer] = *decision.choice;
    }
    if (route_.get(knobs::tactic_timing) == "in_place") {
      selection.close_races.resize(decisions_.size());
      parallel_for(decisions_.size(), runtime_.threads(),
                   [&](size_t i) { selection.close_races[i] = close_race(i); });
      std::erase_if(selection.close_races, [](const CloseRace& race) { return race.rivals.size() < 2; });
    }
    return selection;
  }

 private:
  Query query_of(const Decision& decision) const {
    return {decision.job->problem, {route_, decision.job->node->sources}, constraints_};
  }

  /// The heuristic's choice. There is none if a pin does not fit.
  void choose_first(size_t index) {
    Decision& decision = decisions_[index];
    const Query query = query_of(decision);
    const Depth depth = decision.pin.empty() ? Depth::likely : Depth::all;
    const auto admitted = [&](const Tactic& tactic) { return decision.admits(tactic); };
    const auto sound = [&](const Tactic& tactic) {
      const auto found = known_[index]->find(tactic.id());
      return decision.admits(tactic) && (found == known_[index]->end() || found->second.fault.empty());
    };
    std::vector<std::string> failures;
    if (!known_[index]->empty()) decision.choice = first_usable(runtime_, query, depth, sound, failures);
    if (decision.choice) return;
    decision.choice = decision.pin.empty() ? heuristic_choice(runtime_, query)
                                           : first_usable(runtime_, query, depth, admitted, failures);
  }

  /// One ONNX node may become several layers, such as a convolution and a copy into its layout. A pin that
  /// one of them takes leaves the others free.
  void settle_misfit_pins() {
    std::set<std::string> served;
    for (const Decision& decision : decisions_) {
      if (decision.pin.empty() || !decision.choice) continue;
      for (const size_t layer : decision.job->layers) {
        served.insert(sources_of(layer).begin(), sources_of(layer).end());
      }
    }
    for (size_t i = 0; i < decisions_.size(); ++i) {
      Decision& decision = decisions_[i];
      if (decision.choice) continue;
      for (const size_t layer : decision.job->layers) {
        const auto is_served = [&](const std::string& source) { return served.contains(source); };
        if (!std::ranges::any_of(sources_of(layer), is_served))
          refuse_pin(decision, graph_.nodes[nodes_[layer]]);
      }
      decision.pin.clear();
      choose_first(i);
    }
  }

  const std::vector<std::string>& sources_of(size_t layer) const {
    return graph_.nodes[nodes_[layer]].sources;
  }

  [[noreturn]] void refuse_pin(const Decision& decision, const Node& node) const {
    const Query query = query_of(decision);
    std::string reason;
    std::vector<std::string> fitting;
    for (const std::unique_ptr<Provider>& provider : runtime_.device().providers()) {
      const Offer offer = admissible_offer(*provider, query, Depth::all);
      if (Tactic::from_id(decision.pin).provider == provider->name()) reason = offer.reason;
      size_t listed = 0;
      for (const Candidate& candidate : offer.candidates) {
        if (decision.admits(candidate.tactic)) {
          usable_kernel(runtime_, query, candidate.tactic, reason);
        } else if (listed++ < listed_tactics) {
          fitting.push_back(candidate.tactic.id());
        }
      }
    }
    throw UserError(
        "tactic '{}' does not fit layer '{}' ({}){}{}. These do: {}. Pin it on other layers with "
        "-tactic@GLOB={}, or see all with 'ridgeline tactics MODEL.onnx --all'",
        decision.pin, node.name, op_name(node.op), reason.empty() ? "" : ": ", reason,
        fmt::join(fitting, "  "), decision.pin);
  }

  void list_candidates(Decision& decision) const {
    const Query query = query_of(decision);
    const std::string_view select = query.knobs.get(knobs::select);
    if (select == "heuristic") return;
    decision.listed_in_time = !pacing_.expired() || !known_[&decision - decisions_.data()]->empty();
    if (!decision.listed_in_time) return;
    const bool all = select == "exhaustive";
    decision.candidates = {decision.choice->tactic};
    const Ranking ranking = rank_query(runtime_, query, all ? Depth::all : Depth::likely);
    const auto admitted = [&](const Tactic& tactic) { return decision.admits(tactic); };
    for (const Ranked* one : worth_timing(ranking.tactics, all, admitted)) {
      const Tactic& tactic = one->candidate.tactic;
      if (tactic == decision.choice->tactic) continue;
      const bool reserve = one->last_resort && tactic.provider != decision.choice->tactic.provider;
      (reserve ? decision.reserves : decision.candidates).push_back(tactic);
    }
  }

  /// Measures the candidates of these decisions and takes the best. Returns those for which all were wrong.
  std::vector<size_t> decide(const std::vector<size_t>& open, Selection& selection) {
    std::vector<Contest> contests;
    for (const size_t i : open) contests.push_back({decisions_[i].job, decisions_[i].candidates});
    hold_contests(runtime_, cache_, route_, constraints_, contests, pacing_);
    selection.unmeasured += std::ranges::count(contests, false, &Contest::held);

    std::vector<char> decided(open.size());
    parallel_for(open.size(), runtime_.threads(), [&](size_t i) {
      Decision& decision = decisions_[open[i]];
      std::erase_if(decision.candidates,
                    [&](const Tactic& tactic) { return contests[i].unusable.contains(tactic.id()); });
      for (const Tactic& tactic : rank_tactics(decision.candidates, *known_[open[i]])) {
        std::string failure;
        if (auto kernel = usable_kernel(runtime_, query_of(decision), tactic, failure)) {
          decision.choice = {tactic, std::move(kernel)};
          decided[i] = 1;
          return;
        }
      }
    });
    std::vector<size_t> undecided;
    for (size_t i = 0; i < open.size(); ++i) {
      if (decided[i] == 0) undecided.push_back(open[i]);
    }
    return undecided;
  }

  CloseRace close_race(size_t index) const {
    const Decision& decision = decisions_[index];
    const Measurements& known = *known_[index];
    const std::vector<Tactic> ranked = rank_tactics(decision.candidates, known);
    if (ranked.size() < 2 || !known.contains(decision.choice->tactic.id())) return {};
    CloseRace race{decision.job->key, decision.job->layers, {*decision.choice}};
    const double reach = within_reach * known.at(decision.choice->tactic.id()).ms;
    const auto enter = [&](const Tactic& tactic) {
      if (race.rivals.size() == most_rivals || known.at(tactic.id()).ms > reach ||
          std::ranges::count(race.rivals, tactic, &Choice::tactic) > 0)
        return;
      std::string failure;
      if (auto kernel = usable_kernel(runtime_, query_of(decision), tactic, failure))
        race.rivals.push_back({tactic, std::move(kernel)});
    };
    // Tactics of one provider tend to suffer alike, so the heuristic's and each provider's best go first.
    std::set<std::string> providers;
    for (const Tactic& tactic : ranked) {
      if (providers.insert(tactic.provider).second || tactic == decision.candidates[0]) enter(tactic);
    }
    std::ranges::for_each(ranked, enter);
    return race;
  }

  /// A choice that failed its check, now or in the cache, is left only where all did. When even the plainest
  /// fails, it is the check that cannot judge this layer, and no time counts.
  void replace_if_faulty(size_t index) {
    Decision& decision = decisions_[index];
    const auto measured = known_[index]->find(decision.choice->tactic.id());
    if (measured == known_[index]->end() || measured->second.fault.empty()) return;
    const std::string& fault = measured->second.fault;
    if (!decision.pin.empty()) {
      throw UserError("every tactic of '{}' fails on layer '{}': {}. Leave out that -tactic", decision.pin,
                      decision.job->node->name, fault);
    }
    log::warning(
        fmt::format("every tactic fails its check on layer '{}' ({}), so it takes the last provider's "
                    "first. Check the engine's outputs",
                    decision.job->node->name, fault));
    const std::string_view plainest = runtime_.device().providers().back()->name();
    decision.choice = heuristic_choice(runtime_, query_of(decision),
                                       [&](const Tactic& tactic) { return tactic.provider == plainest; });
  }

  Runtime& runtime_;
  TimingCache& cache_;
  const Graph& graph_;
  std::vector<size_t> nodes_;
  const Route& route_;
  const Constraints& constraints_;
  const Pacing& pacing_;
  std::vector<Job> jobs_;
  std::vector<Decision> decisions_;
  /// For each job, its entry in the cache, which other threads may read while this one waits for them.
  std::vector<const Measurements*> known_;
};

}  // namespace

Selection select_tactics(Runtime& runtime, TimingCache& cache, const Graph& lowered, const Route& route,
                         const Constraints& constraints, const Pacing& pacing) {
  return Selector(runtime, cache, lowered, route, constraints, pacing).select();
}

}  // namespace ridgeline
