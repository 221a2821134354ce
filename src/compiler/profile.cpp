#include "compiler/profile.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "compiler/slow_layers.h"
#include "heuristic/traits.h"
#include "measure/layer_times.h"

namespace ridgeline::compiler {

std::vector<ProfiledLayer> profile_layers(const Engine& engine, const std::vector<Tensor>& inputs,
                                          int samples) {
  std::vector<ProfiledLayer> rows;
  Roofline roofline(*engine.runtime());
  engine.visit_executions(inputs, [&](Execution& execution) {
    const Executable& executable = execution.executable();
    const std::vector<double> times = layer_times(execution, samples);
    for (const Schedule::Step& step : executable.schedule().steps) {
      const Node& node = executable.graph().nodes[executable.layers()[step.layer].node];
      const auto [problem, tactic] = executable.layer_at(step.layer, execution.runner().symbols());
      Plan::Layer layer = executable.plan().layers[step.layer];
      layer.tactic = tactic;
      rows.push_back({std::move(layer), node.sources, times[step.layer], work_of(problem),
                      roofline.floor_of(problem), step.stream,
                      Traits(problem, engine.device().info()).start_ms,
                      is_last_resort(engine.device(), problem, tactic)});
    }
  });
  return rows;
}

nlohmann::json profile_json(const std::vector<ProfiledLayer>& rows) {
  nlohmann::json layers = nlohmann::json::array();
  for (const ProfiledLayer& row : rows) {
    layers.push_back({{"name", row.layer.name},
                      {"op", row.layer.op},
                      {"precision", name_of(row.layer.precision)},
                      {"tactic", row.layer.tactic.id()},
                      {"nodes", row.nodes},
                      {"bytes", row.work.bytes},
                      {"flops", 2 * row.work.products},
                      {"ms", row.ms},
                      {"floor_ms", row.floor.ms()},
                      {"launch_ms", row.launch_ms},
                      {"last_resort", row.last_resort},
                      {"bound", row.bound()}});
  }
  return layers;
}

}  // namespace ridgeline::compiler
