#pragma once

#include <map>

#include "passes/merger.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {

/// Builds a composite layer from nodes of a lowered graph. A *source* is as in Composite::Step.
class Body {
 public:
  /// `inputs` are the first ones. If the very first is `no_value`, the first that a step reads takes its
  /// place.
  explicit Body(const Merger& nodes, std::vector<ValueId> inputs = {});

  /// What holds `value`: an earlier step, copies of the views that lead from one, or else an input.
  int64_t source_of(ValueId value);

  /// Appends a step, and returns the source of its result.
  int64_t add(Op op, std::vector<int64_t> sources);
  /// Appends the plain steps that do the work of `node`, whose inputs are `sources`. Returns those of its
  /// outputs.
  std::vector<int64_t> add_steps(const Node& node, const std::vector<int64_t>& sources);
  /// The same for a node that reads what it does in the graph. Later ones find its outputs.
  void add_layer(const Node& node);

  const ValueType& type_of(int64_t source) const;
  const std::vector<Composite::Step>& steps() const { return op_.body; }
  void add_output(ValueId value, int64_t source);
  /// Credits the layer with the work of `node`, after those so far.
  void credit(const Node& node);

  /// `main` is the source of the main step.
  Node finish(std::string_view name, int64_t main);

 private:
  const Merger& nodes_;
  const Graph& graph_;
  Composite op_;
  Node node_;
  ValueTypes types_;
  std::map<ValueId, int64_t> known_;
  /// The ONNX node of each step that takes indices.
  Sources lookups_;
};

}  // namespace ridgeline::passes
