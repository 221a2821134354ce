#include "builder/survey.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/text.h"
#include "builder/measurer.h"
#include "builder/policy.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

LayerSurvey list_offers(Runtime& runtime, const Query& query, Depth depth) {
  LayerSurvey survey{.first_choice = heuristic_choice(runtime, query).tactic};
  for (const std::unique_ptr<Provider>& provider : runtime.device().providers()) {
    const Offer offer = admissible_offer(*provider, query, depth);
    if (offer.candidates.empty()) survey.refusals.push_back({std::string(provider->name()), offer.reason});
    for (const Candidate& candidate : offer.candidates)
      survey.entries.push_back({candidate, offer.last_resort});
  }
  return survey;
}

Contest contest_of(const Job& job, const LayerSurvey& survey) {
  Contest contest{&job, {survey.first_choice}};
  for (const LayerSurvey::Entry& entry : survey.entries) {
    const Tactic& tactic = entry.candidate.tactic;
    const bool reserve = entry.last_resort && tactic.provider != survey.first_choice.provider;
    if (!reserve && tactic != survey.first_choice) contest.tactics.push_back(tactic);
  }
  return contest;
}

void add_results(LayerSurvey& survey, const Contest& contest, Measurements measurements) {
  for (const auto& [id, failure] : contest.unusable) measurements[id] = {.fault = "unusable: " + failure};
  for (LayerSurvey::Entry& entry : survey.entries) {
    const auto found = measurements.find(entry.candidate.tactic.id());
    if (found != measurements.end()) entry.measurement = found->second;
  }
  const std::vector<Tactic> ranked = rank_tactics(contest.tactics, measurements);
  if (!ranked.empty()) survey.measured_choice = ranked.front();
}

}  // namespace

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
  parallel_for(jobs.size(), runtime.threads(), [&](size_t i) {
    by_job[i] = list_offers(runtime, {jobs[i].problem, {route, jobs[i].node->sources}, options.constraints},
                            options.depth);
  });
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
