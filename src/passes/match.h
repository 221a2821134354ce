#pragma once

#include "passes/rewriter.h"

// What patterns are written with.

namespace ridgeline::passes {

/// A Pointwise that applies one function to its inputs, as all do until they are fused.
struct Call {
  const Node* node;
  Fn fn;
  std::vector<ValueId> operands;
};
std::optional<Call> call_of(const Node& node);
/// The call that makes `id`.
std::optional<Call> call_of(const Rewriter& graph, ValueId id);
/// The same, if its function is `fn`.
std::optional<Call> call_of(const Rewriter& graph, ValueId id, Fn fn);

/// Whether it is a Pointwise that only changes the layout or the float type.
bool is_copy(const Node& node);

/// The value of a constant with one element.
std::optional<double> scalar_of(const Rewriter& graph, ValueId id);

/// The operands of a call of two, of which one is a scalar.
struct WithScalar {
  ValueId operand;
  double scalar;
};
/// Matches fn(operand, scalar), and the other order if that means the same.
std::optional<WithScalar> with_scalar(const Rewriter& graph, const std::optional<Call>& call, Fn fn);
/// Matches operand * scalar, also when it is written as a division.
std::optional<WithScalar> scaled(const Rewriter& graph, const std::optional<Call>& call);

/// Reshapes and transposes in a row, where no value from `source` to the last has a second user.
struct ViewChain {
  /// Longer than any model's. Rules replay a chain, so an endless one would cost quadratic time.
  static constexpr size_t longest = 8;

  ValueId source;
  /// The one that reads `source` first.
  std::vector<const Node*> views;

  /// The longest that ends in `id`. Nothing if `id` itself has another user.
  static std::optional<ViewChain> ending_in(const Rewriter& graph, ValueId id);
  /// Applies the views to `id`, which is shaped like `source`.
  ValueId replay(Rewriter& graph, ValueId id) const;
  /// Applies their inverse to `id`, which is shaped like their result.
  ValueId undo(Rewriter& graph, ValueId id) const;
  /// Where `source`'s dimension `axis` ends up, unless it is split or merged.
  std::optional<int64_t> follow(const Rewriter& graph, int64_t axis) const;
};

/// For each value, whether a layer that needs dense memory reads it, directly or through views.
/// Handing such a layer a slice costs a copy.
std::vector<bool> read_densely(const Graph& graph, bool outputs_too);

}  // namespace ridgeline::passes
