#pragma once

#include <deque>
#include <functional>

#include "ir/graph.h"

namespace ridgeline::passes {

using Sources = std::vector<std::string>;

/// Appends the names in `more` that `sources` lacks.
void add_sources(Sources& sources, const Sources& more);

/// Removes the nodes that no output or control node depends on.
void remove_dead_nodes(Graph& graph);

/// One sweep over a graph, from its inputs to its outputs.
///
/// A rule is shown each node with one output. It looks back through the producers, which are already
/// rewritten, emits what should take the node's place and returns the new result, or `no_value` to keep the
/// node. Nodes that lose their last user are dropped at once, so `users` is always exact and a rule never
/// deletes anything. New nodes stand where the old one stood, which keeps the order and rules out cycles.
class Rewriter {
 public:
  using Rule = std::function<ValueId(Rewriter&, const Node&)>;

  /// Returns whether anything was replaced.
  static bool sweep(Graph& graph, const Rule& rule);

  /// Null for an input or a constant. It stays valid for the whole sweep.
  const Node* producer(ValueId id) const { return producers_[id]; }
  /// The producer's operator, if it is a `T`.
  template <class T>
  const T* made_by(ValueId id) const {
    return producer(id) ? std::get_if<T>(&producer(id)->op) : nullptr;
  }
  /// How many operands and output ports read it.
  int users(ValueId id) const { return users_[id]; }

  // These return copies, because emitting moves the values.
  Sizes shape(ValueId id) const { return graph_[id].shape; }
  DType type(ValueId id) const { return graph_[id].type; }
  std::optional<Constant> constant(ValueId id) const { return graph_[id].constant; }
  int64_t rank(ValueId id) const { return std::ssize(graph_[id].shape); }
  Size count(ValueId id) const { return element_count(graph_[id].shape); }
  bool is_constant(ValueId id) const { return graph_[id].constant.has_value(); }

  // As in ir/emit.h, so that an operator on constants gives a constant.
  std::vector<ValueId> emit_all(Op op, std::vector<ValueId> inputs, const Sources& sources);
  ValueId emit(Op op, std::vector<ValueId> inputs, const Sources& sources);
  ValueId emit(Fn fn, std::vector<ValueId> inputs, const Sources& sources);
  ValueId add_constant(Constant constant);
  ValueId add_scalar(double value, DType type);

  // These emit nothing if there is nothing to do.
  ValueId reshape(ValueId id, Sizes shape, const Sources& sources);
  ValueId transpose(ValueId id, Shape order, const Sources& sources);
  ValueId expand(ValueId id, Sizes shape, const Sources& sources);
  ValueId slice(ValueId id, int64_t axis, const Size& start, const Size& size, const Sources& sources);
  ValueId convert(ValueId id, DType type, const Sources& sources);

 private:
  explicit Rewriter(Graph& graph) : graph_(graph) {}
  bool run(const Rule& rule);
  void track_new_values();
  void keep(Node& node);
  void release(const std::vector<ValueId>& inputs);
  bool is_unused(const Node& node) const;

  Graph& graph_;
  /// In their new order. Each lies among the graph's old nodes, or in `emitted_`.
  std::vector<Node*> nodes_;
  std::deque<Node> emitted_;
  std::vector<const Node*> producers_;
  std::vector<int> users_;
};

}  // namespace ridgeline::passes
