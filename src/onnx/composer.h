#pragma once

#include "onnx/open_sizes.h"

namespace ridgeline::importer {

/// A real number, or a size.
struct Number {
  Number(double value) : real(value) {}
  template <std::same_as<Size> T>
  Number(const T& size)
      : real(static_cast<double>(size.constant_term())), open(size.is_fixed() ? Size() : size) {}

  bool is(double value) const { return open.is_fixed() && real == value; }

  double real;
  /// If this is not fixed, it is the number.
  Size open;
};

/// Writes the IR for one ONNX node. Steps that would change nothing emit nothing, constants fold, and
/// operands that do not fit are a UserError.
class Composer {
 public:
  Composer(Graph& graph, OpenSizes& sizes, std::string source)
      : graph_(graph), sizes_(sizes), source_(std::move(source)) {}

  /// A copy, since emitting moves the graph's values.
  Sizes shape(ValueId x) const { return graph_[x].shape; }
  int64_t rank(ValueId x) const { return std::ssize(graph_[x].shape); }
  DType type(ValueId x) const { return graph_[x].type; }
  std::optional<Constant> constant_of(ValueId x) const { return graph_[x].constant; }
  /// The ONNX tensor that it is, or "".
  std::string name_of_value(ValueId x) const { return graph_[x].name; }
  /// The largest element of an integer tensor that has any, if it follows from sizes as that of a range does.
  std::optional<Size> highest_of(ValueId x, int steps = 16) const;
  /// The integer that `x` repeats, if it is an expansion of a single constant.
  std::optional<int64_t> filling_of(ValueId x) const;

  ValueId constant(Constant constant);
  /// An i64 vector.
  ValueId integer_list(const Sizes& values);
  /// A tensor of that type that holds them.
  ValueId from_elements(const KnownElements& elements, const TensorType& type);
  /// Of rank 0, in the type of `like`.
  ValueId scalar(const Number& value, ValueId like);
  ValueId scalar(const Number& value, DType type);
  ValueId filled(const Sizes& shape, double value, DType type) { return expand(scalar(value, type), shape); }
  /// `count` numbers from `start` on, as i64.
  ValueId iota(const Size& count, const Size& start = 0);

  /// What two shapes broadcast to, or nothing if they never fit.
  std::optional<Sizes> broadcast(const Sizes& a, const Sizes& b) const;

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
  ValueId scaled(ValueId x, const Number& factor);
  ValueId shifted(ValueId x, const Number& amount) { return amount.is(0) ? x : add(x, scalar(amount, x)); }
  ValueId clamped(ValueId x, const Number& low, const Number& high);
  /// Whether `x` lies from `low` to `high`.
  ValueId between(ValueId x, const Number& low, const Number& high);
  ValueId both(ValueId a, ValueId b) { return apply(Fn::logical_and, {a, b}); }
  ValueId cast(ValueId x, DType to);
  /// FP16 and BF16 as FP32, for steps whose intermediate values need the range.
  ValueId widened(ValueId x);

  ValueId reshape(ValueId x, const Sizes& to);
  ValueId transpose(ValueId x, const Shape& order);
  ValueId expand(ValueId x, const Sizes& to);
  ValueId slice(ValueId x, int64_t axis, const Size& start, const Size& size, int64_t step = 1);
  ValueId reversed(ValueId x, int64_t axis);
  /// Drops `axes`, which ascend and have size 1.
  ValueId squeeze(ValueId x, const Shape& axes);
  /// Adds a dimension of size 1.
  ValueId unsqueeze(ValueId x, int64_t axis);
  /// Takes dimension `from` out, and puts it where it is dimension `to`.
  ValueId moved(ValueId x, int64_t from, int64_t to);
  /// The slice at `index`, without `axis`.
  ValueId item(ValueId x, int64_t axis, const Size& index) {
    return squeeze(slice(x, axis, index, 1), {axis});
  }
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

  /// See Graph::roundable.
  void allow_rounding() { graph_.roundable.insert(source_); }

  OpenSizes& sizes() const { return sizes_; }

  OptionalValueTypes types_of(const std::vector<ValueId>& ids) const { return graph_.types_of(ids); }

 protected:
  Graph& graph() const { return graph_; }

 private:
  /// Expands the dimensions, but for the last `kept`, of which only a call can tell how they broadcast.
  void conform(std::span<ValueId> operands, size_t kept);

  Graph& graph_;
  OpenSizes& sizes_;
  std::string source_;
};

/// first, first + 1 ... last - 1.
Shape axis_range(int64_t first, int64_t last);
/// The product of the sizes from `first` up to `last`.
Size count_between(const Sizes& shape, int64_t first, int64_t last);
/// A UserError unless the list `name` has `length` values.
void check_length(const Sizes& values, size_t length, std::string_view name);
/// As in base/size_limits.h. Each call checks the sizes that are open.
void check_sizes(const Sizes& shape, std::string_view what);
/// An ONNX axis, which may count from the end, as an index below `rank`.
int64_t checked_axis(int64_t axis, int64_t rank);
/// Likewise, in the order given. None may repeat.
Shape checked_axes(Shape axes, int64_t rank);

}  // namespace ridgeline::importer
