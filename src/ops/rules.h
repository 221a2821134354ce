#pragma once

#include <concepts>
#include <optional>
#include <utility>
#include <vector>

#include "base/size.h"
#include "base/tensor.h"

namespace ridgeline {

/// A TensorType whose sizes may hold symbols.
struct ValueType {
  DType type = DType::f32;
  Sizes shape;

  ValueType(DType element = DType::f32, Sizes sizes = {}) : type(element), shape(std::move(sizes)) {}
  ValueType(const TensorType& fixed) : type(fixed.type), shape(fixed.shape) {}
  operator TensorType() const { return {type, shape}; }

  Size bytes() const { return element_count(shape) * size_of(type); }
  bool operator==(const ValueType&) const = default;
};
using ValueTypes = std::vector<ValueType>;
using OptionalValueTypes = std::vector<std::optional<ValueType>>;

using Types = std::vector<TensorType>;
using Tensors = std::vector<Tensor>;
/// An input that is left out is nullopt, or is cut off the end.
using OptionalTypes = std::vector<std::optional<TensorType>>;
using OptionalTensors = std::vector<std::optional<Tensor>>;
/// The row-major places of some of a tensor's elements.
using Indices = std::vector<int64_t>;

/// Null if that input is left out.
template <class T>
const T* optional_input(const std::vector<std::optional<T>>& inputs, size_t index) {
  return index < inputs.size() && inputs[index] ? &*inputs[index] : nullptr;
}

/// Layers of one family are ranked and reported together.
enum class Family : uint8_t {
  convolution,
  depthwise,
  matmul,
  attention,
  normalisation,
  pooling,
  recurrent,
  other
};
std::span<const std::string_view> names_of(Family);

/// What a layer takes by its definition, whichever algorithm computes it.
struct Work {
  Family family = Family::other;
  /// The multiply-adds of convolutions, matmuls and attention. Padding and masked keys count.
  double products = 0;
  /// The output is seen as `count` matrices, and each element takes `depth` steps. By default the columns are
  /// the dimension that lies innermost in memory.
  double count = 1, depth = 1;
  std::optional<double> columns;
  /// Of a window, over all of its axes.
  double taps = 1, stride = 1, dilation = 1, groups = 1;
  /// Two more numbers that tell the operator's cheap forms from its costly ones.
  double variant = 0, extra = 0;
  /// Whether it reads no more elements of its first input than it writes.
  bool picks = false;
  /// Of reading each input once, and writing each output. It depends on layouts, so tactics/work.h fills it
  /// in.
  double bytes = 0;
};

/// What the quick kernels of an operator expect of layouts, and so what the layout pass arranges.
struct LayoutRule {
  enum class Form : uint8_t {
    /// It runs no kernel, and only names other strides into its input's storage.
    view,
    /// It reads any strides, and writes whichever order its readers want.
    strided,
    /// It reads any strides, and writes row-major.
    to_row_major,
    /// Every operand is row-major.
    row_major,
    /// The input is dense, and the output has its order.
    dense,
    /// The same, with stride 1 along `axis`.
    along_axis,
    /// The input, the residual and the output are all row-major, all channels-last or all blocked. An input
    /// whose channels do not fill a block may be unblocked beside a blocked output.
    images,
    /// The output and residual are row-major. Each factor has stride 1 in one of its last two dimensions. If
    /// the second has rank 2, all but the last dimension of the first merge into one, else the batch's do.
    matrices,
    /// The queries, keys, values and output have stride 1 in their last dimension.
    heads
  };
  /// Which of a strided operator's inputs are best laid out like its output.
  enum class Follows : uint8_t { none, those_of_its_shape, all };

  Form form;
  Follows follows = Follows::none;
  int64_t axis = 0;
  /// Whether a strided operator takes channels in blocks (see Layout).
  bool reads_blocks = false, writes_blocks = false;
  /// Whether it may read and write some of the channels of a wider image, on a device whose kernels can.
  bool takes_gaps = false;
  /// Whether copying a sliced input would be a large part of its time.
  bool wants_whole_inputs = false;
};

/// How an operator takes to narrow floats. Unless it says otherwise, f32, f16 and bf16 may be mixed among its
/// operands: it computes in FP32 and rounds as it stores.
struct PrecisionRule {
  /// Whether it multiplies matrices. Its output and all inputs but the `wide` ones then have one type.
  bool one_type = false;
  /// The inputs that are always f32, as bits.
  uint32_t wide = 0;
  /// Whether the size of its results is unrelated to that of its input.
  bool rescales = false;
  /// Whether it adds up many of its input's elements, which narrow squares and powers must not be.
  bool sums = false;
  /// Whether its results grow with the count of elements, and so may overflow or lose small terms.
  bool grows = false;
  /// A number of its own that it writes among its results.
  double fill = 0;
  /// Whether its operands and results all keep the model's types.
  bool keeps_types = false;

  bool is_wide(size_t input) const { return input < 32 && (wide >> input & 1) != 0; }
};

/// Every operator has all of these, in its own file of ops/operators.
///
///     name            for plans and messages
///     fields          lists its attributes, for printing and saving. One that a file lacks keeps its default
///     infer           its outputs' types. Inputs or attributes that do not fit are a UserError.
///                     What only a call can tell of their sizes, it assumes (see base/assume.h)
///     evaluate        what it means, computed plainly with sums in double. The inputs have passed `infer`,
///                     and the outputs are not empty. The caller rounds the results to the outputs' types
///     work, layout_rule, precision_rule    see above
///
/// So that a large layer can be checked at a few elements, it may also have one of these two.
///
///     evaluate_at     those elements of one output alone, as a vector
///     is_batch_axis   whether it treats each index along that axis apart from the others, and in the same
///     way
template <class T>
concept Operator = std::equality_comparable<T> &&
                   requires(T op, const OptionalValueTypes& values, const OptionalTypes& types,
                            const OptionalTensors& tensors, const Types& outputs) {
                     { op.name } -> std::convertible_to<std::string_view>;
                     op.fields([](const char*, auto&) {});
                     { std::as_const(op).infer(values) } -> std::same_as<ValueTypes>;
                     { std::as_const(op).evaluate(tensors, outputs) } -> std::same_as<Tensors>;
                     { std::as_const(op).work(types, outputs[0].shape) } -> std::same_as<Work>;
                     { std::as_const(op).layout_rule() } -> std::same_as<LayoutRule>;
                     { std::as_const(op).precision_rule() } -> std::same_as<PrecisionRule>;
                   };

/// Where a view's elements lie within its input's storage.
struct View {
  Sizes strides;
  Size offset;
};

/// Defines `names_of` for an enumeration.
#define RIDGELINE_NAMES(Enum, ...)                             \
  std::span<const std::string_view> names_of(Enum) {           \
    static constexpr std::string_view names[] = {__VA_ARGS__}; \
    return names;                                              \
  }

}  // namespace ridgeline
