#pragma once

#include "tactics/problem.h"

namespace ridgeline {

/// A layer's problem, as a function of the graph's symbols. One thread at a time uses it.
class OpenProblem {
 public:
  /// `node` is not a view, and `graph` has its layouts.
  OpenProblem(const Graph& graph, const Node& node);

  /// Those on which it depends, by their ids. A fixed problem has none.
  const std::vector<Symbol>& symbols() const { return symbols_; }
  /// Equal only for those that are equal whatever the symbols' values.
  std::string key() const;

  /// Sets its sizes, and says whether that changed any. `values` has one for each symbol, by its id.
  bool bind(std::span<const int64_t> values);
  /// The same, with what `value_of` gives for each symbol. False unless the result has work to do, and fits
  /// its operator.
  bool try_values(const std::function<int64_t(const Symbol&)>& value_of);
  const Problem& problem() const { return problem_; }

 private:
  void for_each_operand(const auto& visit);

  Problem problem_;
  /// With its symbols. It is kept only if it has any.
  std::optional<Op> op_;
  std::vector<Symbol> symbols_;
  /// The operands' sizes and strides that are open, in order, and then the operator's sizes.
  Sizes sizes_;
  Shape values_;
};

}  // namespace ridgeline
