#include "onnx/translate.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

using Scope = std::unordered_map<std::string_view, ValueId>;
using Names = std::unordered_set<std::string_view>;

void add_needed_names(const GraphRecord& graph, Names& needed) {
  needed.insert(graph.outputs.begin(), graph.outputs.end());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (const auto& [name, attribute] : node->attributes) {
      if (const auto* inner = std::get_if<Subgraph>(&attribute)) add_needed_names(**inner, needed);
    }
  }
}

class Translator {
 public:
  Translator(const ModelRecord& model, Graph& graph) : opset_(model.opset), graph_(graph) {}

  /// The values of `record`'s outputs. `scope` holds the tensors of the graphs around it.
  std::vector<ValueId> run(const GraphRecord& record, Scope scope) {
    Names needed;
    add_needed_names(record, needed);
    for (const auto& [name, constant] : record.initializers)
      scope[name] = graph_.add_constant(constant, name);
    for (const NodeRecord& node : record.nodes) {
      try {
        convert(node, needed, scope);
      } catch (const UserError& error) {
        throw UserError("node '{}' ({}): {}", node.name, node.type, error.what());
      }
    }
    std::vector<ValueId> outputs;
    for (const std::string& name : record.outputs) outputs.push_back(scope.at(name));
    return outputs;
  }

 private:
  void convert(const NodeRecord& node, const Names& needed, Scope& scope) {
    Call::Site site{.opset = opset_, .run = [&](const GraphRecord& inner) { return run(inner, scope); }};
    for (const std::string& name : node.outputs)
      site.wanted.push_back(!name.empty() && needed.contains(name));
    if (std::ranges::count(site.wanted, true) == 0) return;
    for (const std::string& name : node.inputs)
      site.inputs.push_back(name.empty() ? no_value : scope.at(name));

    Call call(graph_, node, std::move(site));
    call.set_output(0, find_converter(node.type)(call));
    const std::vector<ValueId> outputs = call.finish();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == no_value || node.outputs[i].empty()) continue;
      scope[node.outputs[i]] = outputs[i];
      if (graph_[outputs[i]].name.empty()) graph_[outputs[i]].name = node.outputs[i];
    }
  }

  int64_t opset_;
  Graph& graph_;
};

/// Drops what only fed a Shape, or was folded away.
void keep_live(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const Port& port : graph.inputs) live[port.value] = true;
  for (const Port& port : graph.outputs) live[port.value] = true;
  std::vector<Node> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return live[id]; })) continue;
    for (const ValueId id : node->outputs) live[id] = true;
    for (const ValueId id : node->inputs) {
      if (id != no_value) live[id] = true;
    }
    nodes.push_back(std::move(*node));
  }
  std::ranges::reverse(nodes);
  graph.nodes = std::move(nodes);

  std::vector<Value> values;
  std::vector<ValueId> moved(live.size(), no_value);
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    moved[id] = static_cast<ValueId>(values.size());
    values.push_back(std::move(graph.values[id]));
  }
  graph.values = std::move(values);
  const auto renumber = [&](ValueId& id) { id = id == no_value ? id : moved[id]; };
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  std::ranges::for_each(graph.inputs, renumber, &Port::value);
  std::ranges::for_each(graph.outputs, renumber, &Port::value);
}

}  // namespace

Graph translate(const ModelRecord& model, const std::vector<Shape>& shapes) {
  Graph graph;
  Scope scope;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    scope[model.inputs[i].name] = graph.add_input(model.inputs[i].name, {model.inputs[i].type, shapes[i]});
  }
  const std::vector<ValueId> outputs = Translator(model, graph).run(model.graph, std::move(scope));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DeclaredPort& declared = model.outputs[i];
    if (graph[outputs[i]].type != declared.type) {
      throw UserError(
          "output '{}' is declared as {}, but the graph computes it as {}. Correct its declaration",
          declared.name, name_of(declared.type), name_of(graph[outputs[i]].type));
    }
    graph.outputs.push_back({declared.name, outputs[i]});
  }
  keep_live(graph);
  return graph;
}

}  // namespace ridgeline::importer
