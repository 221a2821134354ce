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
  ValueId scalar(double value, DType type);
  ValueId filled(const Shape& shape, double value, DType type) { return expand(scalar(value, type), shape); }
  /// 0, 1 ... count - 1, as i64.
  ValueId iota(int64_t count);

  ValueId emit(Op op, std::vector<ValueId> inputs);
  std::vector<ValueId> emit_all(Op op, std::vector<ValueId> inputs);
  ValueId apply(Fn fn, const std::vector<ValueId>& inputs);
  /// At least one term, joined by `fn`.
  ValueId folded(Fn fn, const std::vector<ValueId>& terms);
  ValueId add(ValueId a, ValueId b) { return apply(Fn::add, {a, b}); }
  ValueId sub(ValueId a, ValueId b) { return apply(Fn::sub, {a, b}); }
  ValueId mul(ValueId a, ValueId b) { return apply(Fn::mul, {a, b}); }
  ValueId div(ValueId a, ValueId b) { return apply(Fn::div, {a, b}); }
  ValueId less(ValueId a, ValueId b) { return apply(Fn::less, {a, b}); }
  ValueId select(ValueId condition, ValueId a, ValueId b) { return apply(Fn::select, {condition, a, b}); }
  ValueId scaled(ValueId x, double factor);
  ValueId shifted(ValueId x, double amount) { return amount == 0 ? x : add(x, scalar(amount, x)); }
  ValueId clamped(ValueId x, double low, double high);
  /// Whether `x` lies from `low` to `high`.
  ValueId between(ValueId x, double low, double high);
  ValueId both(ValueId a, ValueId b) { return apply(Fn::logical_and, {a, b}); }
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
  /// Adds a dimension of size 1.
  ValueId unsqueeze(ValueId x, int64_t axis);
  /// Takes dimension `from` out, and puts it where it is dimension `to`.
  ValueId moved(ValueId x, int64_t from, int64_t to);
  /// The slice at `index`, without `axis`.
  ValueId item(ValueId x, int64_t axis, int64_t index) { return squeeze(slice(x, axis, index, 1), {axis}); }
  /// B,S,H*D as B,H,S,D, and the reverse. The caller checks the shape.
  ValueId split_heads(ValueId x, int64_t heads);
  ValueId merge_heads(ValueId x);
  /// At least one part.
  ValueId concat(std::vector<ValueId> parts, int64_t axis);
  /// Likewise, along a new axis.
  ValueId stack(std::vector<ValueId> parts, int64_t axis);
  ValueId gather(ValueId x, ValueId indices, int64_t axis = 0) { return emit(Gather{axis}, {x, indices}); }
  ValueId matmul(ValueId a, ValueId b) { return emit(MatMul{}, {a, b}); }
  /// A vector as a tensor of rank `rank` that varies along `axis`.
  ValueId along(ValueId vector, int64_t axis, int64_t rank);
  ValueId reduce(Reduce::Kind kind, ValueId x, const Shape& axes);

 protected:
  Graph& graph() const { return graph_; }

 private:
  Graph& graph_;
  std::string source_;
};

/// first, first + 1 ... last - 1.
Shape axis_range(int64_t first, int64_t last);
/// The product of the sizes from `first` up to `last`.
int64_t count_between(const Shape& shape, int64_t first, int64_t last);
/// A UserError unless the list `name` has `length` values.
void check_length(const Shape& values, size_t length, std::string_view name);
/// An ONNX axis, which may count from the end, as an index below `rank`.
int64_t checked_axis(int64_t axis, int64_t rank);
/// Likewise, in the order given. None may repeat.
Shape checked_axes(Shape axes, int64_t rank);

}  // namespace ridgeline::importer
