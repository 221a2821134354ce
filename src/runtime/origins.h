#pragma once

#include "ir/graph.h"

namespace ridgeline {

/// Follows the values of a lowered graph back to where their elements come from. It knows the values that the
/// graph has when it is made, and nodes must keep their places.
class Origins {
 public:
  explicit Origins(const Graph& graph);

  /// Null for an input or a constant.
  const Node* writer(ValueId id) const;
  /// What `id` is but for copies, changes of precision, and being passed into a branch.
  ValueId root(ValueId id) const;
  /// For the result of a branch, or a choice between two: the inputs of its writer that it may be.
  std::vector<size_t> alternatives(ValueId id) const;
  /// The roots of all that `id` may be.
  std::vector<ValueId> sources(ValueId id) const;
  /// The root of the tensor to which the writer of `id` appends, or in which it replaces entries. Else
  /// `no_value`.
  ValueId updated(ValueId id) const;

 private:
  /// GroupQueryAttention lengthens its cache with zeros, which it never reads, before it scatters.
  ValueId before_padding(ValueId id, const Node& scatter) const;

  const Graph& graph_;
  std::vector<int64_t> writers_;
};

}  // namespace ridgeline
