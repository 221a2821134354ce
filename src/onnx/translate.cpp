#include "onnx/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/functions.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

using Names = std::unordered_set<std::string_view>;

/// Which of a graph's nodes matter, and how long its tensors do.
struct Uses {
  /// For each node: whether each of its outputs is read, and the names that no later node reads.
  std::vector<std::vector<bool>> wanted;
  std::vector<std::vector<std::string_view>> last_reads;
  /// All that is read, by the graphs within it too.
  Names needed;

  explicit Uses(const GraphRecord& graph)
      : wanted(graph.nodes.size()),
        last_reads(graph.nodes.size()),
        needed(graph.outputs.begin(), graph.outputs.end()) {
    for (size_t i = graph.nodes.size(); i-- > 0;) {
      const NodeRecord& node = graph.nodes[i];
      for (const std::string& name : node.outputs)
        wanted[i].push_back(!name.empty() && needed.contains(name));
      if (std::ranges::count(wanted[i], true) == 0) continue;
      const auto read = [&](std::string_view name) {
        if (needed.insert(name).second) last_reads[i].push_back(name);
      };
      std::ranges::for_each(node.inputs, read);
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* inner = std::get_if<Subgraph>(&attribute))
          std::ranges::for_each(Uses(**inner).needed, read);
      }
    }
  }
};

class Translator {
 public:
  Translator(const ModelRecord& model, const std::vector<Shape>& shapes, const StageRunner& runner)
      : model_(model),
        graph_(with_inputs(model, shapes)),
        stager_(graph_, runner, [this] { return named(); }) {}

  /// The graph, with all that was emitted.
  Graph run_model() && {
    Scope scope;
    for (const Port& port : graph_.inputs) scope[port.name] = port.value;
    const std::vector<ValueId> outputs = run(model_.graph, model_.opset, std::move(scope));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const DeclaredPort& declared = model_.outputs[i];
      if (outputs[i] < 0 || graph_[outputs[i]].type != declared.type) {
        throw UserError(
            "output '{}' is declared as {}, but the graph computes it as {}. Correct its declaration",
            declared.name, name_of(declared.type),
            outputs[i] < 0 ? "a sequence" : name_of(graph_[outputs[i]].type));
      }
      graph_.outputs.push_back({declared.name, outputs[i]});
    }
    if (stager_.can_run()) stager_.finish(outputs);
    return std::move(graph_);
  }

 private:
  using Scope = std::unordered_map<std::string_view, ValueId>;

  static Graph with_inputs(const ModelRecord& model, const std::vector<Shape>& shapes) {
    Graph graph;
    for (size_t i = 0; i < shapes.size(); ++i)
      graph.add_input(model.inputs[i].name, {model.inputs[i].type, shapes[i]});
    return graph;
  }

  /// The values of `record`'s outputs. `scope` holds its inputs.
  std::vector<ValueId> run(const GraphRecord& record, int64_t opset, Scope scope) {
    if (++steps_ > most_nodes) refuse_size();
    for (const auto& [name, constant] : record.initializers)
      scope[name] = graph_.add_constant(constant, name);
    scopes_.push_back(std::move(scope));
    const Uses uses(record);
    for (size_t i = 0; i < record.nodes.size(); ++i) {
      const NodeRecord& node = record.nodes[i];
      if (std::ranges::count(uses.wanted[i], true) == 0) continue;
      within(fmt::format("node '{}' ({})", node.name, node.type),
             [&] { convert(node, opset, uses.wanted[i]); });
      for (const std::string_view name : uses.last_reads[i]) scopes_.back().erase(name);
    }
    const std::vector<ValueId> outputs = find_all(record.outputs);
    scopes_.pop_back();
    return outputs;
  }

  std::vector<ValueId> run_inner(const GraphRecord& record, int64_t opset,
                                 const std::vector<ValueId>& inputs) {
    if (inputs.size() != record.inputs.size()) {
      throw UserError("its graph has {} inputs, but needs {}. Export the model again", record.inputs.size(),
                      inputs.size());
    }
    Scope scope;
    for (size_t i = 0; i < inputs.size(); ++i) scope[record.inputs[i]] = inputs[i];
    return run(record, opset, std::move(scope));
  }

  void convert(const NodeRecord& node, int64_t opset, const std::vector<bool>& wanted) {
    if (++steps_ > most_nodes || graph_.nodes.size() > most_nodes) refuse_size();
    const std::vector<ValueId> inputs = find_all(node.inputs);
    const auto run = [&](const GraphRecord& inner, const std::vector<ValueId>& given) {
      return run_inner(inner, opset, given);
    };
    const std::vector<ValueId> outputs =
        node.proto.empty()
            ? Call::convert(graph_, node,
                            {opset, inputs, wanted, run, stager_, sequences_, model_.from_pytorch})
            : expand(node, opset, inputs, wanted);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == no_value || node.outputs[i].empty()) continue;
      if (wanted[i]) scopes_.back()[node.outputs[i]] = outputs[i];
      if (outputs[i] >= 0 && graph_[outputs[i]].name.empty()) graph_[outputs[i]].name = node.outputs[i];
    }
  }

  std::vector<ValueId> expand(const NodeRecord& node, int64_t opset, std::vector<ValueId> inputs,
                              const std::vector<bool>& wanted) {
    std::vector<std::optional<TensorType>> types;
    for (const ValueId id : inputs)
      types.push_back(id >= 0 ? std::optional<TensorType>(graph_[id]) : std::nullopt);
    Definition definition = definition_of(node, opset, model_, types);
    inputs.resize(definition.graph.inputs.size(), no_value);
    definition.graph.outputs.resize(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) definition.graph.outputs[i].clear();
    }
    return run_inner(definition.graph, definition.opset, inputs);
  }

  std::vector<ValueId> find_all(const std::vector<std::string>& names) const {
    std::vector<ValueId> values;
    for (const std::string& name : names) {
      const auto scope =
          std::find_if(scopes_.rbegin(), scopes_.rend(), [&](const Scope& s) { return s.contains(name); });
      if (!name.empty() && scope == scopes_.rend())
        throw UserError("nothing gives tensor '{}' a value", name);
      values.push_back(name.empty() ? no_value : stager_.resolved(scope->at(name)));
    }
    return values;
  }

  std::vector<ValueId> named() const {
    std::vector<ValueId> values;
    for (const Scope& scope : scopes_) {
      for (const auto& [name, id] : scope) values.push_back(id);
    }
    return values;
  }

  [[noreturn]] static void refuse_size() {
    throw UserError("the model unrolls to over {} nodes, which is the limit. Check that its loops end",
                    most_nodes);
  }

  const ModelRecord& model_;
  Graph graph_;
  Stager stager_;
  Sequences sequences_;
  /// From the outermost graph in. Each holds only the tensors that are yet to be read.
  std::vector<Scope> scopes_;
  size_t steps_ = 0;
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
  Graph graph = Translator(model, shapes, nullptr).run_model();
  keep_live(graph);
  return graph;
}

void trace(const ModelRecord& model, const std::vector<Shape>& shapes, const StageRunner& runner) {
  Translator(model, shapes, runner).run_model();
}

}  // namespace ridgeline::importer
