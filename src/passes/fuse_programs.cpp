#include "passes/fuse_programs.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "knobs/graph_knobs.h"
#include "ops/evaluate.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

/// A longer program would hold a matmul's threads, or its registers, for too long.
constexpr size_t longest = 24;
/// The steepest slope of an epilogue, beside the typical size of its results.
constexpr double steepest = 8;
/// What a program's other inputs are while it is tried on one.
constexpr double ordinary = 0.7;

/// Whether it computes one tensor from another of the same type and layout, with floats and conditions alone.
bool is_function_of_one(const Graph& graph, const Node& node) {
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  if (pointwise == nullptr || node.inputs.size() != 1 || node.outputs.size() != 1) return false;
  const Value &from = graph[node.inputs[0]], &to = graph[node.outputs[0]];
  return computes_in_f32(from.type) && from.type == to.type && from.shape == to.shape &&
         from.layout.block == to.layout.block && same_places(from.shape, from.layout, to.layout) &&
         std::ranges::all_of(pointwise->program, [](const Instruction& step) {
           return step.fn != Fn::cast && (computes_in_f32(step.type) || step.type == DType::boolean);
         });
}

/// Whether its epilogue is the last thing that happens to its first output, and bears on no other.
bool is_open(const Node& layer) {
  const std::optional<size_t> scales = output_scales_index(layer.op);
  if (epilogue_of(layer.op) == nullptr || (scales && layer.input(*scales) != no_value)) return false;
  const auto* composite = std::get_if<Composite>(&layer.op);
  return composite == nullptr ||
         (composite->results[0] == composite->main &&
          std::ranges::none_of(composite->body, [&](const Composite::Step& step) {
            return std::ranges::count(step.inputs, Composite::result_of(composite->main)) > 0;
          }));
}

bool is_allowed(const Target& target, const Node& layer, const Node& function) {
  const auto is_asked = [&](const Node& node) {
    const std::string_view value = target.get(knobs::fuse_programs, node);
    return value == "auto" ? target.can.cheap_epilogues : value == "on";
  };
  return target.asks_alike(layer, function) && is_asked(layer) && is_asked(function) &&
         (main_as<Conv>(layer.op) == nullptr || target.on(knobs::fuse_conv_activation, layer)) &&
         (main_as<MatMul>(layer.op) == nullptr || target.on(knobs::fuse_matmul_activation, layer));
}

}  // namespace

bool is_gentle(const Pointwise& program, size_t inputs, size_t varied) {
  constexpr int64_t steps_a_unit = 64, reach = 4 * steps_a_unit;
  std::vector<double> grid;
  // On even steps, a quick wave could look flat. The one at 0 stays, where poles are.
  for (int64_t i = -reach; i <= reach; ++i)
    grid.push_back((i + std::fmod(i * std::numbers::phi, 1) / 2) / steps_a_unit);
  OptionalTensors given(inputs, Tensor::of_reals(DType::f32, {}, {ordinary}));
  given[varied] = Tensor::of_reals(DType::f32, {std::ssize(grid)}, grid);
  const std::vector<DType> types(program.results.size(), DType::f32);
  return std::ranges::all_of(evaluate(program, given, types), [&](const Tensor& result) {
    const std::vector<double> values = result.reals();
    double squares = 0;
    for (int64_t i = reach / 2; i < reach * 3 / 2; ++i) squares += values[i] * values[i];
    const double largest_slope = steepest * std::sqrt(squares / reach);
    for (size_t i = 1; i < grid.size(); ++i) {
      if (!(std::abs(values[i] - values[i - 1]) <= largest_slope * (grid[i] - grid[i - 1]))) return false;
    }
    return std::isfinite(largest_slope);
  });
}

void fuse_programs(Graph& graph, const Target& target) {
  std::vector<Node*> producers(graph.values.size());
  std::vector<int> users(graph.values.size());
  for (const Port& port : graph.outputs) ++users[port.value];
  for (Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id != no_value) ++users[id];
    }
    producers[node.outputs[0]] = &node;
  }
  for (Node& node : graph.nodes) {
    if (!is_function_of_one(graph, node) || users[node.inputs[0]] != 1) continue;
    Node* layer = producers[node.inputs[0]];
    if (layer == nullptr || !is_open(*layer) || !is_allowed(target, *layer, node)) continue;
    Pointwise both;
    const int64_t before = append_epilogue(both, both.input(0, DType::f32), *epilogue_of(layer->op));
    both.results = {append_epilogue(both, before, std::get<Pointwise>(node.op))};
    if (both.program.size() > longest || !is_gentle(both)) continue;
    *epilogue_of(layer->op) = std::move(both);
    layer->outputs[0] = node.outputs[0];
    add_sources(layer->sources, node.sources);
    node.outputs.clear();
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace ridgeline::passes
