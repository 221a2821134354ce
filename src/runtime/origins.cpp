#include "runtime/origins.h"

#include <algorithm>

namespace ridgeline {
namespace {

size_t place_among(const std::vector<ValueId>& ids, ValueId id) {
  return std::ranges::find(ids, id) - ids.begin();
}

bool keeps_elements(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 1 || graph[node.inputs[0]].shape != graph[node.outputs[0]].shape) return false;
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  if (pointwise == nullptr) return std::holds_alternative<Reshape>(node.op);
  return pointwise->program.size() == 1 && pointwise->program[0].fn == Fn::input;
}

}  // namespace

Origins::Origins(const Graph& graph) : graph_(graph), writers_(graph.values.size(), -1) {
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const ValueId id : graph.nodes[i].outputs) writers_[id] = i;
  }
}

const Node* Origins::writer(ValueId id) const {
  return id < std::ssize(writers_) && writers_[id] >= 0 ? &graph_.nodes[writers_[id]] : nullptr;
}

ValueId Origins::root(ValueId id) const {
  while (const Node* node = writer(id)) {
    const auto* enter = std::get_if<Enter>(&node->op);
    const size_t place = place_among(node->outputs, id);
    if (enter != nullptr ? std::cmp_less(place, enter->carried) : !keeps_elements(graph_, *node)) break;
    id = node->inputs[place];
  }
  return id;
}

std::vector<size_t> Origins::alternatives(ValueId id) const {
  const Node* node = writer(id);
  if (node == nullptr) return {};
  const size_t place = place_among(node->outputs, id);
  if (std::holds_alternative<Choose>(node->op)) return {place, place + node->outputs.size()};
  const auto* leave = std::get_if<Leave>(&node->op);
  if (leave != nullptr && leave->again == 0 && leave->shapes.empty() && leave->stacked == 0) return {place};
  return {};
}

std::vector<ValueId> Origins::sources(ValueId id) const {
  id = root(id);
  std::vector<ValueId> all;
  for (const size_t input : alternatives(id))
    std::ranges::copy(sources(writer(id)->inputs[input]), std::back_inserter(all));
  return all.empty() ? std::vector{id} : all;
}

ValueId Origins::before_padding(ValueId id, const Node& scatter) const {
  const auto is_part = [&](const Node* node) {
    return node != nullptr && std::ranges::count(node->sources, scatter.sources[0]) > 0;
  };
  const Node* select = writer(id);
  if (!is_part(select) || !std::holds_alternative<Pointwise>(select->op)) return id;
  for (const ValueId input : select->inputs) {
    const ValueId cache = root(input);
    const Node* pad = writer(cache);
    if (is_part(pad) && std::holds_alternative<Pad>(pad->op)) return root(pad->inputs[0]);
    if (pad == nullptr && !graph_[cache].constant && graph_[cache].shape == graph_[id].shape) return cache;
  }
  return id;
}

ValueId Origins::updated(ValueId id) const {
  const Node* node = writer(id);
  if (node == nullptr) return no_value;
  if (std::holds_alternative<Concat>(node->op) && node->inputs.size() == 2) return root(node->inputs[0]);
  const auto* scatter = std::get_if<Scatter>(&node->op);
  if (scatter == nullptr || scatter->reduction != Scatter::Reduction::none) return no_value;
  return before_padding(root(node->inputs[Scatter::data]), *node);
}

}  // namespace ridgeline
