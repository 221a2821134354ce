#include "onnx/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/log.h"
#include "onnx/call.h"
#include "onnx/convert_plugin.h"
#include "onnx/converters.h"
#include "onnx/functions.h"
#include "onnx/limits.h"
#include "ridgeline/plugin.h"

namespace ridgeline::importer {
namespace {

using Names = std::unordered_set<std::string_view>;

/// The model's name for that dimension, unless it gives two dimensions of one input that name. Some exporters
/// call every open size "None".
std::string telling_name(const std::vector<DeclaredPort>& inputs, const DeclaredPort& port, size_t axis) {
  const std::string name = axis < port.symbols.size() ? port.symbols[axis] : "";
  const auto repeats = [&](const DeclaredPort& input) { return std::ranges::count(input.symbols, name) > 1; };
  return std::ranges::any_of(inputs, repeats) ? "" : name;
}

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

/// Each settles what the one before has learnt. Real models take three.
constexpr int most_imports = 12;

class Translator final : Scopes {
 public:
  Translator(const ModelRecord& model, const std::vector<InputBounds>& inputs, Lessons& lessons,
             const StageRunner& runner)
      : model_(model),
        sizes_(graph_, lessons),
        stager_(with_inputs(inputs), runner, [this] { return named(); }) {}

  /// The graph, with all that was emitted.
  Graph run_model() && {
    Scope scope;
    for (const Port& port : graph_.inputs) scope[port.name] = port.value;
    const std::vector<ValueId> outputs = run_scope(model_.graph, model_.opset, std::move(scope));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const DeclaredPort& declared = model_.outputs[i];
      if (outputs[i] < 0 && !declared.has_type)
        throw UserError("output '{}' is a sequence, which an engine cannot give", declared.name);
      if (outputs[i] < 0 || (declared.has_type && graph_[outputs[i]].type != declared.type)) {
        throw UserError(
            "output '{}' is declared as {}, but the graph computes it as {}. Correct its declaration",
            declared.name, name_of(declared.type),
            outputs[i] < 0 ? "a sequence" : name_of(graph_[outputs[i]].type));
      }
      graph_.outputs.push_back({declared.name, outputs[i]});
    }
    const auto name_dimensions = [&](std::vector<Port>& ports, const std::vector<DeclaredPort>& declared) {
      for (size_t i = 0; i < ports.size(); ++i) {
        if (!graph_[ports[i].value].shape.is_fixed()) ports[i].dimensions = declared[i].symbols;
      }
    };
    name_dimensions(graph_.inputs, model_.inputs);
    name_dimensions(graph_.outputs, model_.outputs);
    if (stager_.can_run()) stager_.finish(outputs);
    return std::move(graph_);
  }

 private:
  using Scope = std::unordered_map<std::string_view, ValueId>;

  Graph& with_inputs(const std::vector<InputBounds>& inputs) {
    std::vector<Sizes> shapes(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DeclaredPort& port = model_.inputs[i];
      for (size_t axis = 0; axis < inputs[i].size(); ++axis) {
        const Symbol& bounds = inputs[i][axis];
        shapes[i].push_back(bounds.least == bounds.most
                                ? Size(bounds.least)
                                : sizes_.define(fmt::format("{}[{}]", i, axis), bounds,
                                                telling_name(model_.inputs, port, axis)));
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i)
      graph_.add_input(model_.inputs[i].name, {model_.inputs[i].type, sizes_.settled(shapes[i])});
    sizes_.discard();  // Each call is checked against the inputs' shapes.
    return graph_;
  }

  /// The values of `record`'s outputs. `scope` holds its inputs.
  std::vector<ValueId> run_scope(const GraphRecord& record, int64_t opset, Scope scope) {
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

  std::vector<ValueId> run(const GraphRecord& record, int64_t opset,
                           const std::vector<ValueId>& inputs) override {
    if (inputs.size() != record.inputs.size()) {
      throw UserError("its graph has {} inputs, but needs {}. Export the model again", record.inputs.size(),
                      inputs.size());
    }
    Scope scope;
    for (size_t i = 0; i < inputs.size(); ++i) scope[record.inputs[i]] = inputs[i];
    return run_scope(record, opset, std::move(scope));
  }

  /// In the order of their text.
  std::vector<std::string> captured_names(const GraphRecord& record) const {
    std::vector<std::string> names;
    for (const std::string_view name : Uses(record).needed) {
      if (std::ranges::any_of(scopes_, [&](const Scope& scope) { return scope.contains(name); }))
        names.emplace_back(name);
    }
    std::ranges::sort(names);
    return names;
  }

  std::vector<ValueId> captured_by(const GraphRecord& record) const override {
    return find_all(captured_names(record));
  }

  std::vector<ValueId> run_body(const GraphRecord& record, int64_t opset, const std::vector<ValueId>& inputs,
                                const std::vector<ValueId>& inner) override {
    const std::vector<std::string> names = captured_names(record);
    Scope& scope = scopes_.emplace_back();
    for (size_t i = 0; i < names.size(); ++i) scope[names[i]] = inner[i];
    const std::vector<ValueId> outputs = run(record, opset, inputs);
    scopes_.pop_back();
    return outputs;
  }

  bool attempt(const std::function<void()>& work) override {
    const size_t nodes = graph_.nodes.size(), conditions = graph_.conditions.size(), scopes = scopes_.size();
    OpenSizes::State before = sizes_.state();
    const std::unordered_set<std::string> bodies = in_bodies_;
    try {
      work();
      return true;
    } catch (const UserError& error) {
      log::detail(error.what());
    }
    graph_.nodes.resize(nodes);
    graph_.conditions.resize(conditions);
    scopes_.resize(scopes);
    in_bodies_ = bodies;
    sizes_.state() = std::move(before);
    sizes_.discard();
    return false;
  }

  void convert(const NodeRecord& node, int64_t opset, const std::vector<bool>& wanted) {
    if (++steps_ > most_nodes || graph_.nodes.size() > most_nodes) refuse_size();
    const std::vector<ValueId> inputs = find_all(node.inputs);
    const std::vector<ValueId> outputs =
        outputs_of(node, {opset, inputs, wanted, this, sizes_, stager_, sequences_, model_.from_pytorch});
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == no_value || node.outputs[i].empty()) continue;
      if (wanted[i]) scopes_.back()[node.outputs[i]] = outputs[i];
      if (outputs[i] >= 0 && graph_[outputs[i]].name.empty()) graph_[outputs[i]].name = node.outputs[i];
    }
  }

  std::vector<ValueId> outputs_of(const NodeRecord& node, const Call::Site& site) {
    // Within its own body, an operator's name means what it does without the plugin.
    const PluginOperator plugin = find_plugin_operator(node.type);
    if (plugin.definition != nullptr && !in_bodies_.contains(node.type)) {
      const std::vector<ValueId> by_body = run_plugin_body(plugin.definition->body, node, site);
      return Call::convert(graph_, node, site, [&](Call& c) { return convert_plugin(c, plugin, by_body); });
    }
    if (find_converter(node.type) != nullptr) return Call::convert(graph_, node, site);
    OptionalValueTypes types;
    for (const ValueId id : site.inputs)
      types.push_back(id >= 0 ? std::optional<ValueType>(graph_[id]) : std::nullopt);
    return expand(definition_of(node, site.opset, model_, types), site.inputs, site.wanted);
  }

  std::vector<ValueId> run_plugin_body(const char* text, const NodeRecord& node, const Call::Site& site) {
    if (text == nullptr) return {};
    in_bodies_.insert(node.type);
    const std::vector<ValueId> outputs = within("its plugin's body", [&] {
      Definition definition = definition_from_text(text, node, site.opset, model_);
      if (site.inputs.size() > definition.graph.inputs.size())
        throw UserError("it has {} inputs, and the node {}", definition.graph.inputs.size(),
                        site.inputs.size());
      return expand(std::move(definition), site.inputs, std::vector(site.wanted.size(), true));
    });
    in_bodies_.erase(node.type);
    return outputs;
  }

  std::vector<ValueId> expand(Definition definition, std::vector<ValueId> inputs,
                              const std::vector<bool>& wanted) {
    inputs.resize(definition.graph.inputs.size(), no_value);
    definition.graph.outputs.resize(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) definition.graph.outputs[i].clear();
    }
    return run(definition.graph, definition.opset, inputs);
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
  OpenSizes sizes_;
  Stager stager_;
  Sequences sequences_;
  /// From the outermost graph in. Each holds only the tensors that are yet to be read.
  std::vector<Scope> scopes_;
  /// The plugins' operators whose bodies are being converted.
  std::unordered_set<std::string> in_bodies_;
  size_t steps_ = 0;
};

/// Drops what only fed a Shape, or was folded away.
void keep_live(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const Port& port : graph.inputs) live[port.value] = true;
  for (const Port& port : graph.outputs) live[port.value] = true;
  std::vector<Node> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_control(node->op) &&
        std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return live[id]; }))
      continue;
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

Graph translate(const ModelRecord& model, const std::vector<InputBounds>& inputs) {
  Lessons lessons;
  for (int round = 1;; ++round) {
    const size_t learnt = lessons.count();
    try {
      Graph graph = Translator(model, inputs, lessons, nullptr).run_model();
      keep_live(graph);
      if (lessons.count() == learnt) return graph;
    } catch (const UserError& error) {
      if (lessons.ids.empty()) throw;
      // It may be only the symbols that a node cannot take.
      if (lessons.count() == learnt) throw DependsOnValues("{}", error.what());
    }
    if (round == most_imports) throw DependsOnValues("its sizes depend on one another in too many steps");
  }
}

void trace(const ModelRecord& model, const std::vector<InputBounds>& inputs, const StageRunner& runner) {
  Lessons none;
  Translator(model, inputs, none, runner).run_model();
}

}  // namespace ridgeline::importer
