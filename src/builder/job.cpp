#include "builder/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "builder/checker.h"
#include "runtime/schedule.h"
#include "tactics/work.h"

namespace ridgeline {
namespace {

/// In bytes moved, with arithmetic and the launch itself counted as the bytes that take as long.
double cost_of(const Problem& problem) {
  constexpr double launch_bytes = 1e5;
  constexpr double products_per_byte = 20;
  const Work work = work_of(problem);
  return launch_bytes + work.bytes + work.products / products_per_byte;
}

/// Whether the route lets this layer's kernels be less exact than its precision alone would. Only a back
/// end's own knobs can: those of the passes show in the problem.
bool is_approximate(const LayerKnobs& knobs, DeviceKind device) {
  return std::ranges::any_of(knobs.route.settings(), [&](const Route::Setting& setting) {
    const Knob& knob = *setting.knob;
    return knob.numerics == Knob::Numerics::changes && knob.devices != Knob::Devices::all &&
           knob.acts_on(device) && knobs.get(knob) != knob.default_value && knobs.get(knob) != "off";
  });
}

Job job_of(const Graph& graph, const Node& node, Problem problem, const Route& route, DeviceKind device) {
  Job job{std::move(problem), &node};
  for (const ValueId id : node.inputs)
    job.constants.push_back(id == no_value ? std::nullopt : graph[id].constant);
  job.tolerance = check_tolerance(job.problem, is_approximate({route, node.sources}, device));
  job.key = fmt::format("{} within {}", job.problem.key(), job.tolerance);
  return job;
}

}  // namespace

std::vector<Job> jobs_of(const Graph& graph, const Route& route, DeviceKind device) {
  std::set<const Knob*> by_layer;
  for (const Route::Setting& setting : route.settings()) {
    if (!setting.glob.empty()) by_layer.insert(setting.knob);
  }
  std::vector<Job> jobs;
  std::map<std::vector<std::string>, size_t> job_with;
  const std::vector<size_t> nodes = layer_nodes(graph);
  for (size_t layer = 0; layer < nodes.size(); ++layer) {
    const Node& node = graph.nodes[nodes[layer]];
    Problem problem = problem_of(graph, node);
    std::vector<std::string> identity{problem.key()};
    for (const Knob* knob : by_layer) identity.emplace_back(route.get(*knob, node.sources));
    const auto [entry, fresh] = job_with.try_emplace(std::move(identity), jobs.size());
    if (fresh) jobs.push_back(job_of(graph, node, std::move(problem), route, device));
    Job& job = jobs[entry->second];
    job.layers.push_back(layer);
    job.cost += cost_of(job.problem);
  }
  std::ranges::stable_sort(jobs, std::greater<>(), &Job::cost);
  return jobs;
}

}  // namespace ridgeline
