#include <algorithm>
#include <list>

#include "api/problem_graph.h"
#include "base/error.h"
#include "builder/builder.h"
#include "builder/survey.h"
#include "knobs/builder_knobs.h"
#include "knobs/graph_knobs.h"
#include "passes/fuse_loops.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"
#include "runtime/public/boundary.h"

namespace ridgeline::api {
namespace {

constexpr size_t most_kept_problems = 64;

/// All operators on one device share its kernels. It stays open, as its libraries cannot be shut down safely
/// while the process ends.
std::shared_ptr<Runtime> runtime_for(const OperatorOptions& options) {
  static std::mutex mutex;
  static auto* const runtimes = new std::map<std::pair<std::string, int>, std::shared_ptr<Runtime>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Runtime>& runtime = (*runtimes)[{options.device, options.threads}];
  if (!runtime)
    runtime = std::make_shared<Runtime>(open_device(options.device, options.threads), options.threads);
  return runtime;
}

/// A problem as the builder takes it. It holds the runtime's lock.
struct Posed {
  Posed(const Problem& problem, const OperatorOptions& options, const Constants& constants)
      : runtime(runtime_for(options)),
        lock(runtime->mutex()),
        constraints{options.workspace, options.deterministic} {
    std::map<std::string, Constant> copies;
    for (const auto& [name, tensor] : constants) copies.emplace(name, copy_of(name, tensor));
    graph = graph_of(problem, inner_type(options.type), copies);
    // The layer that is asked about stays the plain operator, which every provider knows.
    route = passes::without_fused_layers(route);
    if (options.tf32 && runtime->device().gpu() != host && options.type == Type::f32)
      route = route.with(knobs::precision, "tf32");
  }

  Constant copy_of(const std::string& name, const TensorView& tensor) const {
    if (tensor.gpu != host && tensor.gpu != runtime->device().gpu())
      throw UserError("constant '{}' is on cuda:{}, which is not the problem's device", name, tensor.gpu);
    const ridgeline::Tensor copy(inner_type(tensor.type), tensor.shape);
    runtime->device().wait(nullptr);
    runtime->device().download(copy.bytes(), tensor.data);
    return Constant(copy);
  }

  std::shared_ptr<Runtime> runtime;
  std::scoped_lock<std::recursive_mutex> lock;
  Constraints constraints;
  Graph graph;
  Route route;
};

/// The layer that does the problem's work. The others only copy, or add a bias.
const Node& main_layer(const Graph& lowered, const DeviceInfo& device) {
  const std::vector<size_t> layers = layer_nodes(lowered);
  if (layers.empty()) throw UserError("the problem leaves nothing to compute");
  return lowered.nodes[std::ranges::max(layers, {}, [&](size_t layer) {
    const ridgeline::Problem problem = problem_of(lowered, lowered.nodes[layer]);
    return std::tuple(family_of(problem) == Family::recurrent, family_of(problem) != Family::other,
                      Traits(problem, device).floor_ms());
  })];
}

std::vector<Algorithm> survey(const Problem& problem, const OperatorOptions& options,
                              const Constants& constants, bool measure) {
  Posed posed(problem, options, constants);
  Runtime& runtime = *posed.runtime;
  const DeviceInfo& device = runtime.device().info();
  Graph lowered = lower(std::move(posed.graph), posed.route, device, {}).graph;
  lowered.nodes[&main_layer(lowered, device) - lowered.nodes.data()].name = "main";
  TimingCache cache({}, device);
  const LayerSurvey survey =
      survey_tactics(runtime, cache, lowered, posed.route, {"main", Depth::all, measure, posed.constraints})
          .at(0);
  runtime.trim();

  std::vector<Algorithm> algorithms;
  for (const Ranked& one : survey.ranking.tactics) {
    const Candidate& candidate = one.candidate;
    Algorithm algorithm{candidate.tactic.id(), candidate.algorithm, candidate.deterministic, one.ms};
    const auto found = survey.measurements.find(algorithm.id);
    if (found != survey.measurements.end() && found->second.fault.empty())
      algorithm.measured_ms = found->second.ms;
    if (!measure || algorithm.measured_ms) algorithms.push_back(std::move(algorithm));
  }
  if (measure) {
    std::ranges::stable_sort(algorithms, {}, &Algorithm::measured_ms);
  } else {
    // A build looks only at the likely ones, and passes over any that do not compile.
    std::ranges::stable_partition(algorithms,
                                  [&](const Algorithm& one) { return one.id == survey.first_choice.id(); });
  }
  return algorithms;
}

}  // namespace

std::vector<Algorithm> rank(const Problem& problem, const OperatorOptions& options,
                            const Constants& constants) {
  return guarded([&] { return survey(problem, options, constants, false); });
}

std::vector<Algorithm> find(const Problem& problem, const OperatorOptions& options,
                            const Constants& constants) {
  return guarded([&] { return survey(problem, options, constants, true); });
}

Engine compile(const Problem& problem, const OperatorOptions& options, const Constants& constants) {
  return guarded([&] {
    Posed posed(problem, options, constants);
    const std::shared_ptr<Runtime>& runtime = posed.runtime;
    if (!options.algorithm.empty()) {
      // The pin must not settle for one of the copies around the main layer.
      const DeviceInfo& device = runtime->device().info();
      const Graph lowered = lower(posed.graph, posed.route, device, {}).graph;
      const std::string_view wanted = op_name(main_of(main_layer(lowered, device).op));
      for (Node& node : posed.graph.nodes) {
        if (op_name(node.op) == wanted) node.sources = {"main"};
      }
      const bool found =
          std::ranges::any_of(posed.graph.nodes, [](const Node& n) { return n.sources[0] == "main"; });
      posed.route = posed.route.with(knobs::tactic, options.algorithm, found ? "main" : "*");
    }
    Builder builder(runtime, std::move(posed.graph), {}, {.constraints = posed.constraints});
    const Engine engine(std::make_shared<Engine::State>(builder.load(builder.plan(posed.route))));
    runtime->trim();
    return engine;
  });
}

std::vector<Tensor> run(const Problem& problem, const std::vector<TensorView>& inputs,
                        const OperatorOptions& options, Stream stream) {
  struct Kept {
    Problem problem;
    OperatorOptions options;
    Context context;
  };
  thread_local std::list<Kept> kept;
  OperatorOptions placed = options;
  if (placed.device.empty() && !inputs.empty())
    placed.device = inputs[0].gpu == host ? "cpu" : "cuda:" + std::to_string(inputs[0].gpu);
  const auto known = std::ranges::find_if(
      kept, [&](const Kept& one) { return one.problem == problem && one.options == placed; });
  if (known != kept.end()) {
    kept.splice(kept.begin(), kept, known);
  } else {
    kept.push_front({problem, placed, Context(compile(problem, placed))});
    if (kept.size() > most_kept_problems) kept.pop_back();
  }
  return kept.front().context.run(inputs, stream);
}

}  // namespace ridgeline::api
