#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// A dense layout, apart from any shape.
struct Arrangement {
  /// The dimensions, outermost first.
  Shape order;
  /// As in Layout. If it is set, `order` is channels-last, the next best thing.
  int64_t block = 0;

  static Arrangement row_major(size_t rank);
  static Arrangement of(const Value& value);
  Arrangement unblocked() const { return {order}; }
  BasicLayout<Sizes> layout(const Sizes& shape) const;
};

/// The layout in which a value's readers would like it.
struct Wish {
  Arrangement arrangement;
  /// Whether any other costs a copy.
  bool firm = false;
};
using Wishes = std::vector<std::optional<Wish>>;

/// Carries what layers and output ports need back through the views, to the nodes that write the memory.
Wishes find_wishes(const Graph& graph, const Target& target);

/// What a view wishes of its input, given the wish for its output.
std::optional<Wish> wish_through_view(const Graph& graph, const Node& view,
                                      const std::optional<Wish>& output);

struct ConvArrangements {
  Arrangement x;
  /// Also the residual's.
  Arrangement output;
};
ConvArrangements conv_arrangements(const Graph& graph, const Node& conv, const Target& target);

}  // namespace ridgeline::passes
