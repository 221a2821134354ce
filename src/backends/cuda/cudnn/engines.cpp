#include "backends/cuda/cudnn/engines.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/error.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_results = 96;

std::string knob_name(int type) { return fmt::format("k{}", type); }

EngineChoice choice_of(const Descriptor& configuration) {
  const Descriptor engine =
      configuration.descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  EngineChoice choice{{{"engine", engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)}}};
  for (const Descriptor& knob : configuration.descriptors(
           CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    const auto type =
        knob.values<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1);
    choice.settings[knob_name(type.at(0))] = knob.number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  choice.notes = engine.values<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviour = engine.values<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  choice.compiled_at_run_time = std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0;
  return choice;
}

/// A heuristic that has nothing for a graph says so with an error.
std::vector<Descriptor> ask(const Descriptor& graph, cudnnBackendHeurMode_t mode) try {
  return Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
      .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize()
      .descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most_results);
} catch (const InternalError&) {
  return {};
}

/// The engine, if it takes the graph, with its knobs at their defaults unless `knobs` sets them.
Descriptor configuration_of(const Descriptor& graph, int64_t engine,
                            const std::vector<Descriptor>& knobs = {}) {
  Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  configuration.set(CUDNN_ATTR_ENGINECFG_ENGINE, Descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR)
                                                     .set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)
                                                     .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, engine)
                                                     .finalize());
  if (!knobs.empty()) configuration.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  return configuration.finalize();
}

/// On recent GPUs no heuristic lists these.
void add_winograd_engines(const Descriptor& graph, std::vector<EngineChoice>& choices) {
  const int64_t count = graph.number(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  for (int64_t engine = 0; engine < count; ++engine) {
    try {
      EngineChoice choice = choice_of(configuration_of(graph, engine));
      if (choice.is_winograd()) choices.push_back(std::move(choice));
    } catch (const InternalError&) {
      continue;  // most engines are for other problems
    }
  }
}

}  // namespace

bool EngineChoice::has(cudnnBackendNumericalNote_t note) const {
  return std::ranges::count(notes, note) != 0;
}

bool EngineChoice::has_winograd_tile() const {
  return has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6) ||
         has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13);
}

std::string EngineChoice::algorithm() const {
  const bool tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  const char* kind = tensor_cores ? "implicit GEMM" : "direct or implicit GEMM";
  return fmt::format("{}{}{}", is_winograd() ? "Winograd" : kind, tensor_cores ? " on tensor cores" : "",
                     compiled_at_run_time ? ", compiled at run time" : "");
}

std::vector<EngineChoice> rank_engines(const Descriptor& graph, Depth depth) {
  std::vector<EngineChoice> choices;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    if (mode == CUDNN_HEUR_MODE_B && depth == Depth::likely) continue;  // it takes milliseconds
    for (const Descriptor& configuration : ask(graph, mode)) choices.push_back(choice_of(configuration));
  }
  if (depth == Depth::all) add_winograd_engines(graph, choices);
  std::erase_if(choices, std::mem_fn(&EngineChoice::drops_nan));
  return choices;
}

Descriptor execution_plan(const Descriptor& graph, const Tactic& tactic, cudnnHandle_t handle) {
  std::vector<Descriptor> knobs;
  for (int type = 0; type < CUDNN_KNOB_TYPE_COUNTS; ++type) {
    if (!tactic.settings.contains(knob_name(type))) continue;
    knobs.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                             static_cast<cudnnBackendKnobType_t>(type))
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, tactic.get(knob_name(type)))
                        .finalize());
  }
  const Descriptor configuration = configuration_of(graph, tactic.get("engine"), knobs);
  if (choice_of(configuration).drops_nan()) throw UserError("{} would turn a NaN into a number", tactic.id());
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
      .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

}  // namespace ridgeline::cuda
