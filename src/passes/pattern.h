#pragma once

#include <functional>

#include "passes/match.h"

// Small combinators for the shapes of graph that a rule looks for. For example, x / sqrt(y + 1) is
//
//     call(Fn::div, {any(x), sole(call(Fn::sqrt, {sole(call(Fn::add, {any(y), equals(1)}))}))})

namespace ridgeline::passes::pattern {

/// One attempt to match.
struct Match {
  const Rewriter& graph;
  /// The ONNX nodes of the layers that were matched under `sole`, and so will vanish.
  Sources sources;
};

/// Whether a value has some form. What it binds is meaningful only if the whole pattern matches.
using Pattern = std::function<bool(Match& match, ValueId id)>;

/// Any value, which it binds.
Pattern any(ValueId& bound);
/// The value that `bound` holds when this is tried. Operands are tried from left to right.
Pattern same(const ValueId& bound);
/// A constant with one element, whose value it binds.
Pattern scalar(double& bound);
Pattern equals(double value);

/// A call of `fn`. If that commutes, its operands may come in either order.
Pattern call(Fn fn, std::vector<Pattern> operands);
/// `operand` times a scalar, also where that is written as a division.
Pattern times(Pattern operand, double& factor);
/// The result of a `T`, which it binds, whose first input matches `input`.
template <class T>
Pattern made_by(const T*& bound, Pattern input) {
  return [&bound, input = std::move(input)](Match& match, ValueId id) {
    bound = match.graph.made_by<T>(id);
    return bound != nullptr && input(match, match.graph.producer(id)->inputs[0]);
  };
}

/// `pattern`, of a value that has no other user.
Pattern sole(Pattern pattern);
/// The first of the two that matches.
Pattern either(Pattern first, Pattern second);
/// `pattern`, if `holds` is then true of the value.
Pattern where(Pattern pattern, std::function<bool(ValueId)> holds);

/// Tries `pattern` on the result of the node that a rule is shown, which the rewriter does not yet know.
bool matches(Match& match, const Node& node, Fn fn, const std::vector<Pattern>& operands);

}  // namespace ridgeline::passes::pattern
