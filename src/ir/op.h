#pragma once

#include <optional>
#include <variant>

#include "base/shape.h"
#include "ir/pointwise.h"

// The operators. Axes are never negative, and nothing that sets a shape is a run-time input.
// An input in [brackets] is optional. `fields` lists the attributes, for printing and saving; an attribute
// that a file lacks keeps its default, so a new one must default to the old behaviour.
//
// What a kernel may be given, once layouts are assigned:
//   - Types. f32, f16 and bf16 may be mixed freely among the inputs and outputs of every operator, which
//     computes in FP32 and rounds as it stores. Conv, MatMul and Attention are stricter: see each.
//   - Layouts. An output is dense, in any order of its dimensions. An input has any strides, zero and
//     negative ones too, and a constant is row-major. Each device's generic kernels take all of these; the
//     "Fast" notes say what its quick kernels expect, and so what the layout pass arranges.
//   - On a GPU, a Conv, Pool, Pointwise, Resize or Concat may write some of the channels of a wider image. It
//     leaves the gaps between its pixels as they are.
//   - Blocked channels (see Layout) reach only Conv, Pool, Pointwise, Reduce and Resize.

namespace ridgeline {

/// A Conv or MatMul that is given `scales` is quantised. Its first input is u8 or i8 and its weights are i8,
/// or both are f8. It computes
///
///     activation(scales * product(x - [input_zero], w) + [bias] + [residual]) * [output_scales] +
///     [output_zero]
///
/// Padding adds nothing to the product, which is exact for integers. `input_zero` is one i32, and the three
/// others are f32 and are shaped like the bias. The residual and the output are each a float or 8-bit. An
/// 8-bit output is rounded to nearest and saturates. All numbers are inputs, so that layers of one shape are
/// one problem.
///
/// On a GPU, a layer of floats may write levels too: a Conv, MatMul, Attention or Norm that is given
/// `output_scales` ends in the same way, and its output is 8-bit.
struct Quantised {
  /// An 8-bit type, or f32 for any float.
  DType output = DType::f32;
  /// No weight is larger in size than 2^(weight_bits - 1).
  int64_t weight_bits = 8;

  bool operator==(const Quantised&) const = default;
  void fields(auto&& field) { field("output", output), field("weight_bits", weight_bits); }
};

/// activation(conv(x, w) + [bias] + [residual]). x is N,C and one to three spatial dimensions, w is
/// K,C/groups,kernel..., bias is K, and the residual has the output's shape. x, w, the residual and the
/// output have one type; bias is f32 (f64 beside f64).
/// Fast: x is dense, and x, the residual and the output are all row-major, all channels-last or all blocked.
/// An x whose channels do not fill a block may be unblocked beside a blocked output.
struct Conv {
  static constexpr std::string_view name = "conv";
  enum Input : uint8_t { x, w, bias, residual, scales, output_scales, output_zero, input_zero };
  Shape strides, dilations, pads_begin, pads_end;
  int64_t groups = 1;
  Activation activation;
  Quantised quantised;

  bool operator==(const Conv&) const = default;
  void fields(auto&& field) {
    field("strides", strides), field("dilations", dilations), field("pads_begin", pads_begin),
        field("pads_end", pads_end), field("groups", groups), field("activation", activation),
        field("quantised", quantised);
  }
};

// The next two are what the last fusions make, with the channels last. The CPU has them in f32. A GPU has
// only the first, without its expansion.

/// `conv`, which is depthwise and has the first four inputs. With [expansion_w] it reads not x but
/// expansion(conv(x, expansion_w) + [expansion_bias]), a plain 1x1 convolution. With `keep_means`, a second
/// output N,C,1,1 is the mean of each of the first's channels.
struct DepthwiseBlock {
  static constexpr std::string_view name = "depthwise_block";
  enum Input : uint8_t { x, w, bias, residual, expansion_w, expansion_bias };
  Conv conv;
  Activation expansion;
  bool keep_means = false;

  bool operator==(const DepthwiseBlock&) const = default;
  void fields(auto&& field) {
    field("conv", conv), field("expansion", expansion), field("keep_means", keep_means);
  }
};

/// A plain 1x1 Conv of x * gate, in two dimensions. The gate is N,C,1,1.
struct GatedConv {
  static constexpr std::string_view name = "gated_conv";
  enum Input : uint8_t { x, w, bias, residual, gate };
  Activation activation;

  bool operator==(const GatedConv&) const = default;
  void fields(auto&& field) { field("activation", activation); }
};

/// activation(a @ b + [bias] + [residual]). a is ...,M,K and b is ...,K,N, both of rank 2 or more, with
/// batch dimensions that broadcast. bias is N, and the residual broadcasts to the output. a, b, the residual
/// and the output have one type, which may be an integer; bias is f32 beside f16 and bf16.
/// Fast: the output and residual are row-major; a and b each have stride 1 in one of their last two
/// dimensions; if b has rank 2, all but the last dimension of a merge into one, else the batch dimensions do.
struct MatMul {
  static constexpr std::string_view name = "matmul";
  enum Input : uint8_t { a, b, bias, residual, scales, output_scales, output_zero };
  Activation activation;
  Quantised quantised;

  bool operator==(const MatMul&) const = default;
  void fields(auto&& field) { field("activation", activation), field("quantised", quantised); }
};

/// softmax(scale * q @ k^T + [mask]) @ v. q is B,H,S,D, k is B,H,T,D and v is B,H,T,E, and they have the
/// output's type. The mask broadcasts to B,H,S,T. It is f32 and is added in FP32, so that a row masked
/// throughout by a huge finite number gives what the model gives.
/// Fast: q, k, v and the output have stride 1 in their last dimension.
struct Attention {
  static constexpr std::string_view name = "attention";
  /// The last two are H,1,E.
  enum Input : uint8_t { q, k, v, mask, output_scales, output_zero };
  double scale = 1;
  /// Query s sees only the keys up to s.
  bool causal = false;
  /// A row whose scores are all -inf gives zeros rather than NaN.
  bool zero_masked_rows = false;
  /// As Quantised::output.
  DType output = DType::f32;
  /// Whether a mask of at most `replacing` takes the score's place, as Where does. Its key then has no
  /// effect, even if it holds NaN.
  bool selects = false;
  static constexpr float replacing = -1e30F;

  bool operator==(const Attention&) const = default;
  void fields(auto&& field) {
    field("scale", scale), field("causal", causal), field("zero_masked_rows", zero_masked_rows),
        field("output", output), field("selects", selects);
  }
};

/// The steps of an RNN, GRU or LSTM, with ONNX's gates in ONNX's order, for D directions and H units.
///
///     x               T,B,D,gates*H: each step's input, which has been through its weights and biases
///     w               D,gates*H,H: the weights of the hidden state
///     [lengths]       B, as i32. A row gives zeros past its length, and its last state is zero if that is 0
///     [hidden] [cell] D,B,H: the first state, or zeros
///     [reset_bias]    D,H: what a GRU adds to its third gate's product before it resets that
///
/// The outputs are T,B,D,H, the last hidden state and, of an LSTM, the last cell state. The state is kept in
/// FP32. All operands are row-major, and none is f64.
struct Recurrent {
  static constexpr std::string_view name = "recurrent";
  enum Input : uint8_t { x, w, lengths, hidden, cell, reset_bias };
  enum class Kind : uint8_t { tanh, relu, gru, lstm };
  Kind kind = Kind::tanh;
  /// Whether the first direction runs backwards. A second always does.
  bool reverse = false;

  int64_t gates() const { return kind == Kind::lstm ? 4 : kind == Kind::gru ? 3 : 1; }
  bool operator==(const Recurrent&) const = default;
  void fields(auto&& field) { field("kind", kind), field("reverse", reverse); }
};

/// Normalises x + [residual] over the dimensions from `axis` on, then applies [scale] and [bias], which have
/// exactly those dimensions. The residual has x's shape. With `keep_sum`, a second output is x + residual.
/// Fast: all are row-major.
struct Norm {
  static constexpr std::string_view name = "norm";
  /// The last two are shaped like the scale.
  enum Input : uint8_t { x, scale, bias, residual, output_scales, output_zero };
  /// `layer` is (x - mean) / sqrt(variance + epsilon); `rms` is x / sqrt(mean(x^2) + epsilon).
  enum class Kind : uint8_t { layer, rms };
  Kind kind = Kind::layer;
  int64_t axis = 0;
  double epsilon = 0;
  bool keep_sum = false;
  /// As Quantised::output.
  DType output = DType::f32;
  /// Whether a last output holds the result as floats, beside the first one's levels.
  bool keep_floats = false;

  bool operator==(const Norm&) const = default;
  void fields(auto&& field) {
    field("kind", kind), field("axis", axis), field("epsilon", epsilon), field("keep_sum", keep_sum),
        field("output", output), field("keep_floats", keep_floats);
  }
};

/// Fast: `axis` has stride 1, and the output has the input's layout.
struct Softmax {
  static constexpr std::string_view name = "softmax";
  int64_t axis = 0;
  bool log = false;

  bool operator==(const Softmax&) const = default;
  void fields(auto&& field) { field("axis", axis), field("log", log); }
};

/// The reduced axes, which ascend, stay with size 1. NaN wins `max` and `min`. `arg_max` and `arg_min` take
/// one axis and give, as i64, the first best index.
struct Reduce {
  static constexpr std::string_view name = "reduce";
  enum class Kind : uint8_t { sum, mean, max, min, prod, arg_max, arg_min };
  Kind kind = Kind::sum;
  Shape axes;

  bool operator==(const Reduce&) const = default;
  void fields(auto&& field) { field("kind", kind), field("axes", axes); }
};

/// Pools x, which is N,C,spatial..., as ONNX does. With `ceil_mode` a window may hang over the padded edge;
/// that part never counts.
/// Fast: x is dense, and the output has its order.
struct Pool {
  static constexpr std::string_view name = "pool";
  enum class Kind : uint8_t { max, average };
  Kind kind = Kind::max;
  Shape kernel, strides, dilations, pads_begin, pads_end;
  bool count_padding = false;
  bool ceil_mode = false;

  bool operator==(const Pool&) const = default;
  void fields(auto&& field) {
    field("kind", kind), field("kernel", kernel), field("strides", strides), field("dilations", dilations),
        field("pads_begin", pads_begin), field("pads_end", pads_end), field("count_padding", count_padding),
        field("ceil_mode", ceil_mode);
  }
};

/// ONNX's Resize, with an entry of `sizes` and of `scales` for every dimension. ops/resize.h gives its taps.
struct Resize {
  static constexpr std::string_view name = "resize";
  enum class Mode : uint8_t { nearest, linear, cubic };
  enum class Coordinates : uint8_t {
    half_pixel,
    pytorch_half_pixel,
    half_pixel_symmetric,
    align_corners,
    asymmetric
  };
  enum class Rounding : uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };
  Mode mode = Mode::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_floor;
  Shape sizes;
  std::vector<double> scales;
  double cubic_a = -0.75;
  bool exclude_outside = false;
  bool antialias = false;

  bool operator==(const Resize&) const = default;
  void fields(auto&& field) {
    field("mode", mode), field("coordinates", coordinates), field("rounding", rounding),
        field("sizes", sizes), field("scales", scales), field("cubic_a", cubic_a),
        field("exclude_outside", exclude_outside), field("antialias", antialias);
  }
};

struct Concat {
  static constexpr std::string_view name = "concat";
  int64_t axis = 0;
  /// Its inputs already lie where they belong in its output, so it is a view and runs no kernel.
  bool in_place = false;

  bool operator==(const Concat&) const = default;
  void fields(auto&& field) { field("axis", axis), field("in_place", in_place); }
};

/// `begin` and `end` have an entry, never negative, for every dimension.
struct Pad {
  static constexpr std::string_view name = "pad";
  enum class Mode : uint8_t { constant, edge, reflect, wrap };
  Mode mode = Mode::constant;
  Shape begin, end;
  double value = 0;

  bool operator==(const Pad&) const = default;
  void fields(auto&& field) {
    field("mode", mode), field("begin", begin), field("end", end), field("value", value);
  }
};

/// ONNX's Gather of (data, indices) or, with `elements`, its GatherElements. A negative index counts from
/// the end. One that is still out of range reads nothing: it gives NaN, or 0 for an integer, and the
/// kernel reports a fault.
struct Gather {
  static constexpr std::string_view name = "gather";
  int64_t axis = 0;
  bool elements = false;

  bool operator==(const Gather&) const = default;
  void fields(auto&& field) { field("axis", axis), field("elements", elements); }
};

/// ONNX's ScatterElements of (data, indices, updates), applied in the order of the updates. A negative index
/// counts from the end. One that is still out of range writes nothing, and the kernel reports a fault.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  enum Input : uint8_t { data, indices, updates };
  enum class Reduction : uint8_t { none, add, mul, max, min };
  int64_t axis = 0;
  Reduction reduction = Reduction::none;

  bool operator==(const Scatter&) const = default;
  void fields(auto&& field) { field("axis", axis), field("reduction", reduction); }
};

/// As i64, the indices of the `count` largest or smallest elements along `axis`, best first. Of equal ones
/// the earlier comes first, and NaN is larger than any number.
struct Top {
  static constexpr std::string_view name = "top";
  int64_t axis = 0;
  int64_t count = 1;
  bool largest = true;

  bool operator==(const Top&) const = default;
  void fields(auto&& field) { field("axis", axis), field("count", count), field("largest", largest); }
};

struct CumSum {
  static constexpr std::string_view name = "cumsum";
  int64_t axis = 0;
  bool exclusive = false;
  bool reverse = false;

  bool operator==(const CumSum&) const = default;
  void fields(auto&& field) { field("axis", axis), field("exclusive", exclusive), field("reverse", reverse); }
};

// The four views. Once layouts are assigned each only names other strides into its input's storage, and
// runs no kernel; where a copy is needed, it is a Pointwise of its own.

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Shape shape;

  bool operator==(const Reshape&) const = default;
  void fields(auto&& field) { field("shape", shape); }
};

struct Transpose {
  static constexpr std::string_view name = "transpose";
  Shape order;

  bool operator==(const Transpose&) const = default;
  void fields(auto&& field) { field("order", order); }
};

/// In each dimension, `sizes` elements from `starts`, `steps` apart. A step may be negative.
struct Slice {
  static constexpr std::string_view name = "slice";
  Shape starts, steps, sizes;

  bool operator==(const Slice&) const = default;
  void fields(auto&& field) { field("starts", starts), field("steps", steps), field("sizes", sizes); }
};

/// Broadcasts to exactly `shape`.
struct Expand {
  static constexpr std::string_view name = "expand";
  Shape shape;

  bool operator==(const Expand&) const = default;
  void fields(auto&& field) { field("shape", shape); }
};

using Op = std::variant<Pointwise, Conv, MatMul, Attention, Norm, Softmax, Reduce, Pool, Resize, Concat, Pad,
                        Gather, Scatter, Top, CumSum, DepthwiseBlock, GatedConv, Recurrent, Reshape,
                        Transpose, Slice, Expand>;

std::string_view op_name(const Op& op);
bool is_view(const Op& op);
/// Those of a Conv or MatMul, else null.
const Quantised* quantised_of(const Op& op);
/// Which input `output_scales` is, if the operator takes them. `output_zero` is the next.
std::optional<size_t> output_scales_index(const Op& op);
/// Whether it is ungrouped, unpadded and has one tap. It may have strides.
bool is_1x1(const Conv& op, const Shape& weights);
/// In two dimensions, with no strides.
Conv plain_1x1(const Activation& activation);
/// Whether it is a depthwise convolution of the kinds that there is a fast DepthwiseBlock for.
bool suits_depthwise_block(const Conv& op, const Shape& weights);

std::span<const std::string_view> names_of(Recurrent::Kind);
std::span<const std::string_view> names_of(Norm::Kind);
std::span<const std::string_view> names_of(Reduce::Kind);
std::span<const std::string_view> names_of(Pool::Kind);
std::span<const std::string_view> names_of(Resize::Mode);
std::span<const std::string_view> names_of(Resize::Coordinates);
std::span<const std::string_view> names_of(Resize::Rounding);
std::span<const std::string_view> names_of(Pad::Mode);
std::span<const std::string_view> names_of(Scatter::Reduction);

/// For std::visit: one callable made of several.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace ridgeline
