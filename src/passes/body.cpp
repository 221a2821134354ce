#include "passes/body.h"

#include <algorithm>
#include <ranges>

#include "ops/fusions/fused_loop.h"
#include "ops/fusions/fused_norm.h"
#include "ops/infer.h"
#include "passes/constant_facts.h"

namespace ridgeline::passes {
namespace {

/// Exporters give ones and zeros to a norm that has no scale and bias.
bool does_nothing(const Graph& graph, const Node& node, size_t input) {
  const ValueId id = node.inputs[input];
  return (input == Norm::scale || input == Norm::bias) && id != no_value && graph[id].constant &&
         FusedNorm::of(node.op) &&
         facts_of(*graph[id].constant).uniform_value() == (input == Norm::scale ? 1 : 0);
}

}  // namespace

Body::Body(const Merger& nodes, std::vector<ValueId> inputs)
    : nodes_(nodes), graph_(nodes.graph()), node_{.inputs = std::move(inputs)} {}

int64_t Body::source_of(ValueId value) {
  if (value == no_value) return FusedLoop::absent;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (const auto base = known_.find(nodes_.base(value)); base != known_.end() && base->second < 0) {
    const Node& view = nodes_[*nodes_.writer(value)];
    return known_[value] = add(view.op, {source_of(view.inputs[0])});
  }
  std::vector<ValueId>& inputs = node_.inputs;
  const bool is_first = !inputs.empty() && inputs[0] == no_value;
  (is_first ? inputs[0] : inputs.emplace_back()) = value;
  return known_[value] = is_first ? 0 : std::ssize(inputs) - 1;
}

const ValueType& Body::type_of(int64_t source) const {
  return source >= 0 ? graph_[node_.inputs[source]] : types_[Composite::result_of(source)];
}

int64_t Body::add(Op op, std::vector<int64_t> sources) {
  const auto is_absent = [&](int64_t source) { return source >= 0 && node_.input(source) == no_value; };
  while (!sources.empty() && is_absent(sources.back())) sources.pop_back();
  OptionalValueTypes given;
  for (const int64_t source : sources)
    given.push_back(is_absent(source) ? std::nullopt : std::optional(type_of(source)));
  const Sizes& shape = types_.emplace_back(infer_values(op, given).at(0)).shape;
  int64_t open = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) open |= shape[axis].is_fixed() ? 0 : int64_t{1} << axis;
  op_.body.push_back({std::move(op), std::move(sources), open});
  return Composite::result_of(std::ssize(op_.body) - 1);
}

std::vector<int64_t> Body::add_steps(const Node& node, const std::vector<int64_t>& sources) {
  const auto input = [&](int64_t index) {
    return index < std::ssize(sources) ? sources[index] : FusedLoop::absent;
  };
  const size_t lookups = lookups_of(node.op).size();
  lookups_.insert(lookups_.end(), node.sources.begin(), node.sources.begin() + lookups);
  std::vector<int64_t> outputs;
  if (const auto* pointwise = std::get_if<Pointwise>(&node.op)) {
    for (const int64_t result : pointwise->results)
      outputs.push_back(add(Pointwise{pointwise->program, {result}}, sources));
  } else if (std::optional<FusedNorm> fused = FusedNorm::of(node.op)) {
    int64_t x = input(Norm::x);
    if (node.input(Norm::residual) != no_value)
      x = add(Pointwise::apply(Fn::add, {DType::f32, DType::f32}), {x, input(Norm::residual)});
    const Pointwise epilogue = std::exchange(fused->norm.epilogue, {});
    outputs = {add(fused->norm, {x, input(Norm::scale), input(Norm::bias)})};
    if (!epilogue.program.empty()) outputs = {add(epilogue, outputs)};
    if (fused->keep_sum) outputs.push_back(x);
  } else if (const auto* composite = std::get_if<Composite>(&node.op)) {
    const auto before = std::ssize(op_.body);
    for (const Composite::Step& step : composite->body) {
      std::vector<int64_t> moved;
      for (const int64_t source : step.inputs) moved.push_back(source >= 0 ? input(source) : source - before);
      add(step.op, std::move(moved));
    }
    for (const int64_t step : composite->results) outputs.push_back(Composite::result_of(before + step));
  } else {
    outputs = {add(node.op, sources)};
  }
  return outputs;
}

void Body::add_layer(const Node& node) {
  std::vector<int64_t> sources;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    sources.push_back(does_nothing(graph_, node, i) ? FusedLoop::absent : source_of(node.inputs[i]));
  const std::vector<int64_t> outputs = add_steps(node, sources);
  for (size_t i = 0; i < outputs.size(); ++i) known_[node.outputs[i]] = outputs[i];
}

void Body::add_output(ValueId value, int64_t source) {
  node_.outputs.push_back(value);
  op_.results.push_back(Composite::result_of(source));
}

void Body::credit(const Node& node) {
  if (node_.sources.empty()) node_.precision = node.precision;
  add_sources(node_.sources, node.sources);
}

Node Body::finish(std::string_view name, int64_t main) {
  op_.name = name;
  op_.main = Composite::result_of(main);
  node_.op = std::move(op_);
  while (!node_.inputs.empty() && node_.inputs.back() == no_value) node_.inputs.pop_back();
  // A bad index is reported by the number of its lookup.
  add_sources(lookups_, node_.sources);
  node_.sources = std::move(lookups_);
  return std::move(node_);
}

}  // namespace ridgeline::passes
