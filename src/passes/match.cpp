#include "passes/match.h"

#include <algorithm>
#include <ranges>

#include "base/strides.h"
#include "passes/constant_facts.h"

namespace ridgeline::passes {

std::optional<Call> call_of(const Node& node) {
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  if (!pointwise || pointwise->results.size() != 1) return std::nullopt;
  const Instruction& result = pointwise->program[pointwise->results[0]];
  if (result.operands.empty()) return std::nullopt;
  Call call{&node, result.fn};
  for (const int64_t operand : result.operands) {
    const Instruction& load = pointwise->program[operand];
    if (load.fn != Fn::input) return std::nullopt;
    call.operands.push_back(node.inputs[load.integer]);
  }
  return call;
}

std::optional<Call> call_of(const Rewriter& graph, ValueId id) {
  return graph.producer(id) ? call_of(*graph.producer(id)) : std::nullopt;
}

std::optional<Call> call_of(const Rewriter& graph, ValueId id, Fn fn) {
  std::optional<Call> call = call_of(graph, id);
  return call && call->fn == fn ? call : std::nullopt;
}

bool is_copy(const Node& node) {
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  return pointwise && node.inputs.size() == 1 && pointwise->program.size() == 1 &&
         pointwise->program[0].fn == Fn::input;
}

std::optional<double> scalar_of(const Rewriter& graph, ValueId id) {
  if (!graph.is_constant(id) || graph.count(id) != 1) return std::nullopt;
  return facts_of(*graph.constant(id)).uniform_value();
}

std::optional<WithScalar> with_scalar(const Rewriter& graph, const std::optional<Call>& call, Fn fn) {
  if (!call || call->fn != fn) return std::nullopt;
  if (const auto right = scalar_of(graph, call->operands[1])) return WithScalar{call->operands[0], *right};
  const auto left = traits_of(fn).is(FnTraits::commutes) ? scalar_of(graph, call->operands[0]) : std::nullopt;
  return left ? std::optional(WithScalar{call->operands[1], *left}) : std::nullopt;
}

std::optional<WithScalar> scaled(const Rewriter& graph, const std::optional<Call>& call) {
  if (const auto quotient = with_scalar(graph, call, Fn::div); quotient && quotient->scalar != 0) {
    return WithScalar{quotient->operand, 1 / quotient->scalar};
  }
  return with_scalar(graph, call, Fn::mul);
}

std::optional<ViewChain> ViewChain::ending_in(const Rewriter& graph, ValueId id) {
  if (graph.users(id) != 1) return std::nullopt;
  ViewChain chain{id};
  while (graph.made_by<Reshape>(chain.source) || graph.made_by<Transpose>(chain.source)) {
    const Node* view = graph.producer(chain.source);
    if (graph.users(view->inputs[0]) != 1 || chain.views.size() == longest) break;
    chain.views.push_back(view);
    chain.source = view->inputs[0];
  }
  std::ranges::reverse(chain.views);
  return chain;
}

ValueId ViewChain::replay(Rewriter& graph, ValueId id) const {
  for (const Node* view : views) id = graph.emit(view->op, {id}, view->sources);
  return id;
}

ValueId ViewChain::undo(Rewriter& graph, ValueId id) const {
  for (const Node* view : std::views::reverse(views)) {
    const auto* transpose = std::get_if<Transpose>(&view->op);
    id = transpose ? graph.transpose(id, inverse_order(transpose->order), view->sources)
                   : graph.reshape(id, graph.shape(view->inputs[0]), view->sources);
  }
  return id;
}

std::optional<int64_t> ViewChain::follow(const Rewriter& graph, int64_t axis) const {
  for (const Node* view : views) {
    if (const auto* transpose = std::get_if<Transpose>(&view->op)) {
      axis = inverse_order(transpose->order)[axis];
      continue;
    }
    const Sizes from = graph.shape(view->inputs[0]);
    const Sizes to = graph.shape(view->outputs[0]);
    const Sizes strides = row_major_strides(to);
    const Size stride = row_major_strides(from)[axis];
    int64_t found = std::ssize(to) - 1;
    while (found >= 0 && (to[found] != from[axis] || strides[found] != stride)) --found;
    if (found < 0) return std::nullopt;
    axis = found;
  }
  return axis;
}

std::vector<bool> read_densely(const Graph& graph, bool outputs_too) {
  std::vector<bool> dense(graph.values.size());
  for (const Port& port : graph.outputs) dense[port.value] = outputs_too;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const LayoutRule rule = layout_rule(node.op);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool reads = rule.wants_whole_inputs ||
                         (rule.form == LayoutRule::Form::matrices && i == MatMul::residual) ||
                         (rule.form == LayoutRule::Form::view && dense[node.outputs[0]]);
      if (reads && node.inputs[i] != no_value) dense[node.inputs[i]] = true;
    }
  }
  return dense;
}

}  // namespace ridgeline::passes
