#include "passes/merger.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

/// Nodes that are further apart stay so. Merging them would make a pass's time quadratic, and keep their
/// tensors alive for long.
constexpr size_t widest_span = 512;

}  // namespace

bool is_plain_view(const Node& node) { return is_view(node.op) && !std::holds_alternative<Concat>(node.op); }

Merger::Merger(Graph& graph) : graph_(graph) {
  remove_dead_nodes(graph);
  nodes_ = std::exchange(graph.nodes, {});
  order_.resize(nodes_.size());
  std::iota(order_.begin(), order_.end(), 0);
  positions_ = order_;
  uses_.resize(graph.values.size());
  for (const Id id : order_) link(id);
  for (const Port& port : graph.outputs) uses_[port.value].is_port = true;
}

Merger::~Merger() {
  for (const Id id : order_) {
    if (is_live(id) || is_control(nodes_[id].op)) graph_.nodes.push_back(std::move(nodes_[id]));
  }
}

std::vector<Merger::Id> Merger::after(Id id, size_t count) const {
  const size_t first = positions_[id] + 1;
  return {order_.begin() + first, order_.begin() + std::min(first + count, order_.size())};
}

std::optional<Merger::Id> Merger::writer(ValueId value) const {
  return value == no_value ? std::nullopt : uses_[value].writer;
}

std::vector<Merger::Id> Merger::views_before(ValueId value) const {
  std::vector<Id> views;
  for (auto id = writer(value); id && is_plain_view(nodes_[*id]); id = writer(nodes_[*id].inputs[0]))
    views.push_back(*id);
  return views;
}

ValueId Merger::base(ValueId value) const {
  const std::vector<Id> views = views_before(value);
  return views.empty() ? value : nodes_[views.back()].inputs[0];
}

bool Merger::is_read_outside(ValueId value, const Members& members) const {
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const Uses& uses = uses_[pending.back()];
    pending.pop_back();
    if (uses.is_port) return true;
    for (const Id reader : uses.readers) {
      if (is_plain_view(nodes_[reader])) {
        pending.push_back(nodes_[reader].outputs[0]);
      } else if (!members.contains(reader)) {
        return true;
      }
    }
  }
  return false;
}

std::pair<size_t, size_t> Merger::span_of(const Members& members) const {
  const auto [first, last] = std::ranges::minmax(members, {}, [&](Id id) { return positions_[id]; });
  return {positions_[first], positions_[last] + 1};
}

std::optional<Merger::Members> Merger::followers(const Members& members) const {
  const auto [first, end] = span_of(members);
  if (end - first > widest_span) return std::nullopt;
  Members found;
  // The values that depend on the members, and whether they do so through another layer.
  std::map<ValueId, bool> dependent;
  for (size_t position = first; position < end; ++position) {
    const Id id = order_[position];
    const Node& node = nodes_[id];
    if (is_control(node.op)) return std::nullopt;
    bool follows = false, through_layers = false;
    for (const ValueId input : node.inputs) {
      if (const auto entry = dependent.find(input); entry != dependent.end())
        follows = true, through_layers |= entry->second;
    }
    const bool is_member = members.contains(id);
    if (is_member && through_layers) return std::nullopt;
    if (!is_member && !follows) continue;
    if (!is_member) found.insert(id);
    for (const ValueId output : node.outputs)
      dependent[output] = !is_member && (through_layers || !is_plain_view(node));
  }
  return found;
}

void Merger::link(Id id) {
  uses_.resize(graph_.values.size());
  for (const ValueId input : nodes_[id].inputs) {
    if (input != no_value) uses_[input].readers.insert(id);
  }
  for (const ValueId output : nodes_[id].outputs) uses_[output].writer = id;
}

void Merger::remove(Id id) {
  for (std::vector<Id> pending{id}; !pending.empty();) {
    const Id last = pending.back();
    pending.pop_back();
    const Node node = std::exchange(nodes_[last], {});
    for (const ValueId output : node.outputs) {
      if (uses_[output].writer == last) uses_[output].writer.reset();
    }
    for (const ValueId input : node.inputs) {
      if (input == no_value || uses_[input].readers.erase(last) == 0) continue;
      const Uses& uses = uses_[input];
      if (uses.readers.empty() && !uses.is_port && uses.writer && is_plain_view(nodes_[*uses.writer]))
        pending.push_back(*uses.writer);
    }
  }
}

Merger::Id Merger::merge(const Members& members, Node merged) {
  const Members later = *followers(members);
  const auto [first, end] = span_of(members);
  Members replaced = members;
  for (const ValueId output : merged.outputs) replaced.insert(*writer(output));

  const Id id = nodes_.size();
  nodes_.push_back(std::move(merged));
  positions_.push_back(0);
  link(id);
  for (const Id old : replaced) remove(old);

  order_[end - 1] = id;
  std::stable_partition(order_.begin() + first, order_.begin() + end,
                        [&](Id other) { return !later.contains(other); });
  for (size_t position = first; position < end; ++position) positions_[order_[position]] = position;
  return id;
}

}  // namespace ridgeline::passes
