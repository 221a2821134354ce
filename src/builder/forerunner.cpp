#include "builder/forerunner.h"

#include <algorithm>

#include "base/log.h"
#include "base/parallel.h"
#include "builder/job.h"
#include "builder/policy.h"
#include "knobs/builder_knobs.h"
#include "passes/pipeline.h"

namespace ridgeline {
namespace {

constexpr int fewest_processors = 4;

}  // namespace

Forerunner::Forerunner(const Builder& builder)
    : builder_(builder), threads_(builder.runtime().threads() / 2) {
  if (!builder.device().abilities.on_host && builder.runtime().threads() >= fewest_processors)
    thread_ = std::jthread(std::bind_front(&Forerunner::serve, this));
}

void Forerunner::expect(std::vector<Expected> routes) {
  if (!thread_.joinable()) return;
  const std::scoped_lock lock(mutex_);
  std::erase_if(routes, [&](const Expected& one) { return std::ranges::count(done_, one.route) > 0; });
  waiting_ = std::move(routes);
  changed_.notify_all();
}

void Forerunner::finish() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_.empty(); });
}

bool Forerunner::is_expected(const Route& route) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(waiting_, route, &Expected::route) > 0;
}

void Forerunner::serve(const std::stop_token& stop) {
  // The route's own trial says whatever there is to say of it.
  log::Listener deaf{[](log::Level, std::string_view) {}};
  const log::Scope scope(&deaf);
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
    const Expected next = waiting_.front();
    lock.unlock();
    try {
      compile(next, stop);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its trial meets the same failure
    }
    lock.lock();
    if (std::erase_if(waiting_, [&](const Expected& one) { return one.route == next.route; }) > 0)
      done_.push_back(next.route);
    changed_.notify_all();
  }
}

void Forerunner::compile(const Expected& expected, const std::stop_token& stop) {
  const auto& [route, findings] = expected;
  Runtime& runtime = builder_.runtime();
  const Graph lowered = lower(builder_.graph(), route, builder_.device(), findings).graph;
  const std::vector<Job> jobs = jobs_of(lowered, route, builder_.device().kind);
  // Every job's first choice, and then their rivals in the order in which they are timed.
  std::vector<std::pair<const Job*, Tactic>> kernels, rivals;
  for (const Job& job : jobs) {
    const Query query{job.problem, {route, job.node->sources}, builder_.constraints()};
    const std::string_view select = query.knobs.get(knobs::select);
    const bool all = select == "exhaustive";
    const Ranking ranking = rank_ahead(runtime, query, all ? Depth::all : Depth::likely);
    if (ranking.tactics.empty() || ranking.tactics[0].last_resort) continue;
    kernels.emplace_back(&job, ranking.tactics[0].candidate.tactic);
    if (select == "heuristic") continue;
    for (const Ranked* one : worth_timing(ranking.tactics, all)) {
      if (one != ranking.tactics.data() && !one->last_resort)
        rivals.emplace_back(&job, one->candidate.tactic);
    }
  }
  std::ranges::move(rivals, std::back_inserter(kernels));
  parallel_for(kernels.size(), threads_, [&](size_t i) {
    if (!stop.stop_requested() && is_expected(route))
      runtime.kernels().compile_ahead(kernels[i].first->problem, kernels[i].second);
  });
}

}  // namespace ridgeline
