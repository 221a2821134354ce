#include "cli/profile.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/slow_layers.h"
#include "heuristic/traits.h"

namespace ridgeline::cli {

std::vector<ProfiledLayer> profile_layers(std::span<Context* const> contexts, int samples) {
  std::vector<ProfiledLayer> rows;
  if (contexts.empty()) return rows;
  Roofline roofline(contexts.front()->engine().runtime());
  for (Context* context : contexts) {
    const Engine& engine = context->engine();
    const std::vector<double> times = context->profile(samples);
    for (const Schedule::Step& step : engine.schedule().steps) {
      const Node& node = engine.graph().nodes[engine.layers()[step.layer].node];
      const Problem problem = problem_of(engine.graph(), node);
      rows.push_back({&engine.plan().layers[step.layer], node.sources, times[step.layer], work_of(problem),
                      roofline.floor_of(problem), step.stream,
                      Traits(problem, engine.runtime().device().info()).start_ms,
                      runs_last_resort(engine, step.layer)});
    }
  }
  return rows;
}

nlohmann::json profile_json(const std::vector<ProfiledLayer>& rows) {
  nlohmann::json layers = nlohmann::json::array();
  for (const ProfiledLayer& row : rows) {
    layers.push_back({{"name", row.layer->name},
                      {"op", row.layer->op},
                      {"precision", name_of(row.layer->precision)},
                      {"tactic", row.layer->tactic.id()},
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

void print_profile(std::vector<ProfiledLayer> rows) {
  constexpr size_t shown_nodes = 4;
  double total = 0, floor = 0;
  for (const ProfiledLayer& row : rows) total += row.ms, floor += row.floor.ms();
  std::vector<std::vector<std::string>> table{
      {"ms", "share", "GB/s", "GFLOP/s", "over floor", "op", "layer", "tactic", "ONNX nodes"}};
  for (ProfiledLayer& row : rows) {
    if (const size_t count = row.nodes.size(); count > shown_nodes) {
      row.nodes.resize(shown_nodes);
      row.nodes.back() = fmt::format("and {} more", count - shown_nodes + 1);
    }
    const auto rate = [&](double amount) {
      return amount > 0 ? fmt::format("{:.0f}", amount / row.ms / 1e6) : "";
    };
    table.push_back({fmt::format("{:.4f}", row.ms), fmt::format("{:4.1f}%", 100 * row.ms / total),
                     rate(row.work.bytes), rate(2 * row.work.products),
                     fmt::format("{:.1f}x {}", row.ms / row.floor.ms(), row.bound()), row.layer->op,
                     row.layer->name, row.layer->tactic.id() + (row.last_resort ? " (a last resort)" : ""),
                     fmt::format("{}", fmt::join(row.nodes, ", "))});
  }
  Output::line();
  Output::line(fmt::format("The layers take {:.4g} ms in all, and their floors {:.4g} ms", total, floor));
  Output::table(table);
}

}  // namespace ridgeline::cli
