#pragma once

#include <map>

#include "passes/merger.h"

// Finds what the readers of some GEMMs make of their sums, by strides alone. The GEMMs share their rows, and
// their columns are numbered one after another.

namespace ridgeline::passes {

/// A value that is a view of a GEMM's sums, if those lay densely with a row for each pixel or token.
struct SumsView {
  Merger::Id gemm;
  /// Of that GEMM.
  int64_t first_column, columns;
  Size rows;
  Sizes strides;
  Size offset;
};
using SumsViews = std::map<ValueId, SumsView>;

/// Of the GEMMs' outputs, and of the plain views of those that need no copy.
SumsViews views_of_sums(const Merger& nodes, const std::vector<Merger::Id>& gemms);

/// An expression for an element of a reader's result.
struct Term {
  /// A view of the sums if it has `columns`, the result of a Pointwise if it has `operands`, and else any
  /// other tensor.
  ValueId value;
  /// Those that it holds in each row, in the order of the reader's column axes.
  Shape columns;
  std::vector<Term> operands;
  /// Whether it spans all parts, so that each takes a slice of it.
  bool is_sliced = false;
};

/// Elementwise work on one or two views of the sums, each of which has every row once. It is what a FusedGemm
/// has as branches, with one for each output.
struct GemmReader {
  /// The layers that do it.
  Merger::Members layers;
  std::vector<ValueId> outputs;
  /// For each output, its parts. If there are two, they lie side by side along `axis`.
  std::vector<std::vector<Term>> parts;
  int64_t axis = 0;
  /// Of a part.
  Sizes shape;
  /// Outermost first. The rows' include those of size 1.
  Shape row_axes, column_axes;
  /// The columns of each of the views, the lower first.
  std::vector<Shape> views;

  /// In the order in which a FusedGemm needs them.
  Shape columns() const;
};

/// The most work that starts with the layer `first`: an elementwise layer, a concatenation of two halves that
/// come from such layers, or such a layer after that.
std::optional<GemmReader> find_reader(const Merger& nodes, const SumsViews& views, Merger::Id first);
/// What only stores `value`, which is one of the views.
std::optional<GemmReader> storing_reader(const Merger& nodes, const SumsViews& views, ValueId value);

}  // namespace ridgeline::passes
