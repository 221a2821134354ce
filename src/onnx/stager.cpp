#include "onnx/stager.h"

#include "onnx/limits.h"

namespace ridgeline::importer {

Stager::Stager(Graph& graph, StageRunner runner, std::function<std::vector<ValueId>()> named)
    : graph_(graph), runner_(std::move(runner)), named_(std::move(named)) {
  for (const Port& port : graph.inputs) placed_.insert(port.value);
}

Tensor Stager::reveal(ValueId id, const std::vector<ValueId>& also, const std::string& node) {
  if (!revealed_.contains(id)) {
    const Constant value(runner_(cut({id}, also, node)).front());
    revealed_[id] = graph_.add_constant(value);
  }
  return graph_[revealed_[id]].constant->load();
}

ValueId Stager::resolved(ValueId id) const { return revealed_.contains(id) ? revealed_.at(id) : id; }

void Stager::finish(const std::vector<ValueId>& outputs) { runner_(cut(outputs, {}, "")); }

bool Stager::needs_computing(ValueId id) const {
  return id >= 0 && !graph_[id].constant && !placed_.contains(id);
}

std::set<size_t> Stager::nodes_for(std::vector<ValueId> wanted) {
  for (; seen_ < graph_.nodes.size(); ++seen_) {
    waiting_.insert(seen_);
    for (const ValueId id : graph_.nodes[seen_].outputs) writers_[id] = seen_;
  }
  std::set<size_t> nodes;
  while (!wanted.empty()) {
    const ValueId id = wanted.back();
    wanted.pop_back();
    if (!needs_computing(id) || !nodes.insert(writers_.at(id)).second) continue;
    waiting_.erase(writers_[id]);
    const std::vector<ValueId>& inputs = graph_.nodes[writers_[id]].inputs;
    wanted.insert(wanted.end(), inputs.begin(), inputs.end());
  }
  return nodes;
}

Stage Stager::cut(const std::vector<ValueId>& read, const std::vector<ValueId>& also,
                  const std::string& node) {
  if (++stages_ > most_stages) {
    throw UserError(
        "the run depends on its own values over {} times, which is the limit. Check that its loops end",
        most_stages);
  }
  std::vector<ValueId> wanted = read;
  wanted.insert(wanted.end(), also.begin(), also.end());
  const std::set<size_t> nodes = nodes_for(wanted);
  std::unordered_set<ValueId> kept(wanted.begin(), wanted.end());
  if (!node.empty()) {
    for (const ValueId id : named_()) kept.insert(id);
    for (const size_t index : waiting_)
      kept.insert(graph_.nodes[index].inputs.begin(), graph_.nodes[index].inputs.end());
  }

  Stage stage{.read = read, .node = node};
  std::unordered_map<ValueId, ValueId> own{{no_value, no_value}};
  for (const size_t index : nodes) {
    Node copy = graph_.nodes[index];
    for (ValueId& id : copy.inputs) {
      if (!own.contains(id)) {
        const Value& value = graph_[id];
        if (!value.constant) stage.inputs.push_back(id);
        own[id] = value.constant ? stage.graph.add_constant(*value.constant, value.name)
                                 : stage.graph.add_input(std::to_string(id), {value.type, value.shape});
      }
      id = own[id];
    }
    for (ValueId& id : copy.outputs) {
      own[id] = stage.graph.add_value({graph_[id].type, graph_[id].shape}, graph_[id].name);
      if (kept.contains(id) && placed_.insert(id).second) {
        stage.outputs.push_back(id);
        stage.graph.outputs.push_back({std::to_string(id), own[id]});
      }
      id = own[id];
    }
    stage.graph.nodes.push_back(std::move(copy));
  }
  for (const ValueId id : read) {
    if (graph_[id].constant) stage.constants[id] = graph_[id].constant->load();
  }
  return stage;
}

}  // namespace ridgeline::importer
