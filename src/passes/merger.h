#pragma once

#include <set>

#include "ir/graph.h"

namespace ridgeline::passes {

/// Whether it is a reshape, transpose, slice or broadcast.
bool is_plain_view(const Node& node);

/// Replaces sets of a lowered graph's layers by one layer each, wherever they stand, and keeps the nodes in
/// an order in which they can run. The graph has no nodes until the merger is gone.
class Merger {
 public:
  /// A node keeps its id when others move.
  using Id = size_t;
  using Members = std::set<Id>;

  explicit Merger(Graph& graph);
  Merger(const Merger&) = delete;
  ~Merger();

  Graph& graph() const { return graph_; }
  const Node& operator[](Id id) const { return nodes_[id]; }
  /// The nodes as they stand now. Those that are merged later stop being live.
  std::vector<Id> order() const { return order_; }
  bool is_live(Id id) const { return !nodes_[id].outputs.empty(); }
  size_t position(Id id) const { return positions_[id]; }
  /// Up to `count` of the nodes that follow it.
  std::vector<Id> after(Id id, size_t count) const;

  /// Nothing for an input or a constant.
  std::optional<Id> writer(ValueId value) const;
  const Members& readers(ValueId value) const { return uses_[value].readers; }
  bool is_port(ValueId value) const { return uses_[value].is_port; }
  /// The plain views that lead to `value`, the last first.
  std::vector<Id> views_before(ValueId value) const;
  /// What the first of those reads, or `value` if there are none.
  ValueId base(ValueId value) const;
  /// Whether a port or any other node reads it, directly or through plain views.
  bool is_read_outside(ValueId value, const Members& members) const;

  /// Whether they lie near each other in one segment, and none needs another's result by way of other layers.
  bool can_merge(const Members& members) const { return followers(members).has_value(); }
  /// `merged` takes the place of the members, and of any views whose values it writes. Returns its id.
  Id merge(const Members& members, Node merged);

 private:
  struct Uses {
    std::optional<Id> writer;
    Members readers;
    bool is_port = false;
  };

  /// The nodes between the members that depend on them.
  std::optional<Members> followers(const Members& members) const;
  std::pair<size_t, size_t> span_of(const Members& members) const;
  void link(Id id);
  /// Also removes the views that only it read.
  void remove(Id id);

  Graph& graph_;
  std::vector<Node> nodes_;
  std::vector<Id> order_;
  std::vector<size_t> positions_;
  std::vector<Uses> uses_;
};

}  // namespace ridgeline::passes
