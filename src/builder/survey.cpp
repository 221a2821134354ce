#include "builder/survey.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/text.h"
#include "builder/measurer.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

void list_offers(LayerSurvey& survey, Runtime& runtime, const Query& query, Depth depth) {
  const std::pair<Ranking, RankingTimes> timed = timed_ranking(runtime, query);
  const Ranking& likely = timed.first;
  survey.ranking = likely;
  survey.times = timed.second;
  if (depth == Depth::likely) return;
  // The heuristic never takes the others, so they follow.
  Ranking all = rank_query(runtime, query, depth);
  survey.ranking.refusals = std::move(all.refusals);
  for (Ranked& one : all.tactics) {
    const auto is_it = [&](const Ranked& other) { return other.candidate.tactic == one.candidate.tactic; };
    if (std::ranges::none_of(likely.tactics, is_it)) survey.ranking.tactics.push_back(std::move(one));
  }
  std::ranges::stable_partition(survey.ranking.tactics, [](const Ranked& one) { return !one.last_resort; });
}

Contest contest_of(const Job& job, const LayerSurvey& survey) {
  Contest contest{&job, {survey.first_choice}};
  for (const Ranked& one : survey.ranking.tactics) {
    const Tactic& tactic = one.candidate.tactic;
    const bool reserve = one.last_resort && tactic.provider != survey.first_choice.provider;
    if (!reserve && tactic != survey.first_choice) contest.tactics.push_back(tactic);
  }
  return contest;
}

void add_results(LayerSurvey& survey, const Contest& contest, const Measurements& known) {
  for (const Tactic& tactic : contest.tactics) {
    if (const auto found = known.find(tactic.id()); found != known.end()) survey.measurements.insert(*found);
  }
  for (const auto& [id, failure] : contest.unusable)
    survey.measurements[id] = {.fault = "unusable: " + failure};
  double least = INFINITY;
  for (const auto& [id, measured] : survey.measurements) {
    if (!measured.fault.empty() || measured.ms >= least) continue;
    least = measured.ms;
    survey.fastest = Tactic::from_id(id);
  }
}

}  // namespace

std::optional<double> LayerSurvey::cost_of_first_choice() const {
  const auto first = measurements.find(first_choice.id());
  if (!fastest || first == measurements.end() || !first->second.fault.empty()) return std::nullopt;
  return first->second.ms / measurements.at(fastest->id()).ms;
}

std::vector<LayerSurvey> survey_tactics(Runtime& runtime, TimingCache& cache, const Graph& lowered,
                                        const Route& route, const SurveyOptions& options,
                                        const Pacing& pacing) {
  const std::vector<size_t> nodes = layer_nodes(lowered);
  std::vector<Job> jobs = jobs_of(lowered, route, runtime.device().info().kind);
  for (Job& job : jobs) {
    std::erase_if(job.layers, [&](size_t layer) {
      const Node& node = lowered.nodes[nodes[layer]];
      const auto matches = [&](const std::string& name) { return glob_matches(options.glob, name); };
      return !matches(node.name) && std::ranges::none_of(node.sources, matches);
    });
  }
  std::erase_if(jobs, [](const Job& job) { return job.layers.empty(); });

  std::vector<LayerSurvey> by_job(jobs.size());
  const auto query = [&](size_t i) {
    return Query{jobs[i].problem, {route, jobs[i].node->sources}, options.constraints};
  };
  // Choosing compiles, which would lengthen the time that is reported for a ranking on another thread.
  parallel_for(jobs.size(), runtime.threads(),
               [&](size_t i) { by_job[i].first_choice = heuristic_choice(runtime, query(i)).tactic; });
  parallel_for(jobs.size(), runtime.threads(),
               [&](size_t i) { list_offers(by_job[i], runtime, query(i), options.depth); });
  if (options.measure) {
    std::vector<Contest> contests;
    for (size_t i = 0; i < jobs.size(); ++i) contests.push_back(contest_of(jobs[i], by_job[i]));
    hold_contests(runtime, cache, route, options.constraints, contests, pacing);
    for (size_t i = 0; i < jobs.size(); ++i) add_results(by_job[i], contests[i], cache.find(jobs[i].key));
  }

  std::vector<LayerSurvey> surveys;
  for (size_t i = 0; i < jobs.size(); ++i) {
    for (const size_t layer : jobs[i].layers)
      surveys.emplace_back(by_job[i]).node = &lowered.nodes[nodes[layer]];
  }
  std::ranges::sort(surveys, {}, &LayerSurvey::node);
  return surveys;
}

}  // namespace ridgeline
