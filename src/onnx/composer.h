#pragma once

#include "ir/graph.h"

namespace ridgeline::importer {

/// Writes the IR for one ONNX node. Steps that would change nothing emit nothing, constants fold, and
/// operands that do not fit are a UserError.
class Composer {
 public:
  Composer(Graph& graph, std::string source) : graph_(graph), source_(std::move(source)) {}

  /// A copy, since emitting moves the graph's values.
  Shape shape(ValueId x) const { return graph_[x].shape; }
  int64_t rank(ValueId x) const { return std::ssize(graph_[x].shape); }
  DType type(ValueId x) const { return graph_[x].type; }
  std::optional<Constant> constant_of(ValueId x) const { return graph_[x].constant; }

  ValueId constant(Constant constant);
  /// An i64 vector.
  ValueId integer_list(const Shape& values);
  /// Of rank 0, in the type of `like`.
  ValueId scalar(double value, ValueId like);
  /// 0, 1 ... count - 1, as i64.
  ValueId iota(int64_t count);

  ValueId emit(Op op, std::vector<ValueId> inputs);
  ValueId apply(Fn fn, const std::vector<ValueId>& inputs);
  ValueId add(ValueId a, ValueId b) { return apply(Fn::add, {a, b}); }
  ValueId sub(ValueId a, ValueId b) { return apply(Fn::sub, {a, b}); }
  ValueId mul(ValueId a, ValueId b) { return apply(Fn::mul, {a, b}); }
  ValueId div(ValueId a, ValueId b) { return apply(Fn::div, {a, b}); }
  ValueId less(ValueId a, ValueId b) { return apply(Fn::less, {a, b}); }
  ValueId select(ValueId condition, ValueId a, ValueId b) { return apply(Fn::select, {condition, a, b}); }
  ValueId scaled(ValueId x, double factor);
  ValueId cast(ValueId x, DType to);
  /// FP16 and BF16 as FP32, for steps whose intermediate values need the range.
  ValueId widened(ValueId x);

  ValueId reshape(ValueId x, const Shape& to);
  ValueId transpose(ValueId x, const Shape& order);
  ValueId expand(ValueId x, const Shape& to);
  ValueId slice(ValueId x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
  ValueId reversed(ValueId x, int64_t axis);
  /// Drops `axes`, which ascend and have size 1.
  ValueId squeeze(ValueId x, const Shape& axes);
  /// A vector as a tensor of rank `rank` that varies along `axis`.
  ValueId along(ValueId vector, int64_t axis, int64_t rank);
  ValueId reduce(Reduce::Kind kind, ValueId x, const Shape& axes);

 private:
  Graph& graph_;
  std::string source_;
};

/// first, first + 1 ... last - 1.
Shape axis_range(int64_t first, int64_t last);
/// The product of the sizes from `first` up to `last`.
int64_t count_between(const Shape& shape, int64_t first, int64_t last);
/// An ONNX axis, which may count from the end, as an index below `rank`.
int64_t checked_axis(int64_t axis, int64_t rank);
/// Likewise, in the order given. None may repeat.
Shape checked_axes(Shape axes, int64_t rank);

}  // namespace ridgeline::importer
