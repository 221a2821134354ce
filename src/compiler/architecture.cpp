#include "compiler/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ops/op_json.h"

namespace ridgeline::compiler {
namespace {

/// What a layer does, whatever its weights.
struct Outline {
  std::string node, work;
  /// Whether a plan's findings can refer to it.
  bool is_elementwise = false;
};

void add_nonlinear_functions(const Op& op, std::vector<std::string_view>& names) {
  if (const auto* composite = std::get_if<Composite>(&op)) {
    for (const Composite::Step& step : composite->body) add_nonlinear_functions(step.op, names);
    return;
  }
  const Pointwise* program =
      std::holds_alternative<Pointwise>(op) ? &std::get<Pointwise>(op) : epilogue_of(op);
  if (program == nullptr) return;
  constexpr Fn affine[]{Fn::input, Fn::constant, Fn::cast, Fn::add, Fn::sub, Fn::mul, Fn::div};
  for (const Instruction& step : program->program) {
    if (std::ranges::count(affine, step.fn) == 0) names.push_back(name_of(step.fn));
  }
}

std::string attributes_text(const Op& op) {
  std::vector<std::string> attributes;
  const nlohmann::json all = op_to_json(op);
  for (const auto& [name, value] : all.items()) {
    if (name != "op" && name != "epilogue" && name != "quantised" && !value.is_number_float())
      attributes.push_back(fmt::format("{}={}", name, value.dump()));
  }
  return attributes.empty() ? "" : fmt::format(" ({})", fmt::join(attributes, " "));
}

std::vector<Outline> outlines_of(const Graph& graph) {
  std::vector<Outline> outlines;
  for (const Node& node : graph.nodes) {
    const Op& main = main_of(node.op);
    const bool is_elementwise = std::holds_alternative<Pointwise>(main);
    const size_t operands = is_matrix_op(main) ? 2 : is_elementwise ? 0 : 1;
    std::vector<std::string> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != no_value && (i < operands || !graph[node.inputs[i]].constant))
        inputs.push_back(shape_text(graph[node.inputs[i]].shape));
    }
    std::vector<std::string_view> functions;
    add_nonlinear_functions(node.op, functions);
    if (is_view(node.op) || (is_elementwise && functions.empty() && inputs.size() < 2)) continue;
    outlines.push_back(
        {node.sources[0],
         fmt::format("{}{} of {}{}{} to {}", op_name(main), is_elementwise ? "" : attributes_text(main),
                     fmt::join(inputs, " and "), functions.empty() ? "" : " with ",
                     fmt::join(functions, ", "), shape_text(graph[node.outputs[0]].shape)),
         is_elementwise});
  }
  return outlines;
}

}  // namespace

std::optional<std::string> port_difference(const std::vector<DeclaredPort>& engine,
                                           const std::vector<DeclaredPort>& model, std::string_view role) {
  const auto text = [](const std::vector<DeclaredPort>& ports, size_t i) {
    return i < ports.size()
               ? fmt::format("'{}', {} {}", ports[i].name, name_of(ports[i].type), ports[i].shape_text())
               : "missing";
  };
  const auto agree = [&](const DeclaredPort& a, const DeclaredPort& b) {
    // Exporters declare the sizes that their example's outputs happened to have.
    const bool fits = role == "output" || !a.has_rank || !b.has_rank ||
                      std::ranges::equal(a.shape, b.shape,
                                         [](int64_t own, int64_t size) { return size < 0 || own == size; });
    return a.name == b.name && (a.type == b.type || !b.has_type) && fits;
  };
  const size_t i = std::ranges::mismatch(engine, model, agree).in1 - engine.begin();
  if (i == engine.size() && i == model.size()) return std::nullopt;
  return fmt::format("{} {} is {} in the engine, and {} in the model", role, i, text(engine, i),
                     text(model, i));
}

std::optional<std::string> layer_difference(const Graph& engine, const Graph& model, bool by_name) {
  const std::vector<Outline> before = outlines_of(engine), after = outlines_of(model);
  const auto is_renamed = [&](const Outline& a, const Outline& b) {
    return by_name && !a.is_elementwise && a.node != b.node;
  };
  const auto [old, now] = std::ranges::mismatch(before, after, [&](const Outline& a, const Outline& b) {
    return a.work == b.work && !is_renamed(a, b);
  });
  if (old == before.end() && now == after.end()) return std::nullopt;
  if (old == before.end()) return fmt::format("the engine lacks node '{}': {}", now->node, now->work);
  if (now == after.end()) return fmt::format("the model lacks node '{}': {}", old->node, old->work);
  if (old->work == now->work)
    return fmt::format("node '{}' is now called '{}', and the engine's decisions go by name", old->node,
                       now->node);
  return fmt::format("the engine's node '{}' is {}, but the model's node '{}' is {}", old->node, old->work,
                     now->node, now->work);
}

}  // namespace ridgeline::compiler
