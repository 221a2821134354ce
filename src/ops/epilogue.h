#pragma once

#include <functional>

#include "ops/operators/pointwise.h"

// What a layer does to its result before it stores it.
//
// An *epilogue* is a Pointwise of one input and one result, with no casts. An empty one does nothing. Its
// floats are written as f32, and are computed in whatever type the layer computes in.

namespace ridgeline {

/// A Conv or MatMul that is given `scales` is quantised. Its first input is u8 or i8 and its weights are i8,
/// or both are f8. It computes
///
///     epilogue(scales * product(x - [input_zero], w) + [bias] + [residual]) * [output_scales] +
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

/// Appends `epilogue` of instruction `operand` to `program`, in that one's type, and returns the index of the
/// result.
int64_t append_epilogue(Pointwise& program, int64_t operand, const Pointwise& epilogue);

namespace ops {

/// Where a Conv and a MatMul both have these.
enum GemmInput : uint8_t {
  bias_input = 2,
  residual_input,
  scales_input,
  output_scales_input,
  output_zero_input,
  input_zero_input
};

/// That it is one, and applies to `type`.
void check_epilogue(const Pointwise& epilogue, DType type);
/// For Work::variant: 0 for none, 1 for one that only clamps, and 2 for any other.
double epilogue_weight(const Pointwise& epilogue);

/// The type of a Conv's or MatMul's output, quantised or not. It takes at most `most` inputs. `on_floats`
/// gives that of the layer with only its first four, and `channels` is the axis of a bias in it.
ValueType infer_gemm(const Quantised& quantised, const OptionalValueTypes& inputs, size_t most,
                     int64_t channels, const std::function<ValueType(const OptionalValueTypes&)>& on_floats);
/// The output of a layer on `floats` that is given output scales of shape `factors`, as input `first`.
ValueType infer_levels(const OptionalValueTypes& inputs, size_t first, const ValueType& floats,
                       const Sizes& factors, DType output);

/// What follows a layer's sums, as one program in f64 or an integer type.
class Ending {
 public:
  /// `sums` are the elements `wanted` of an output of `shape`, or all if that is null.
  Ending(const Tensor& sums, DType type, const Shape& shape, const Indices* wanted);

  /// Combines them with `operand`, unless that is null. It is first given the shape `as`, if there is one.
  void apply(Fn fn, const Tensor* operand, const std::optional<Shape>& as = std::nullopt);
  void apply(const Pointwise& epilogue) { total_ = append_epilogue(program_, total_, epilogue); }
  /// For an output of type `output`. Integers are rounded to nearest.
  Tensor result(DType output);

 private:
  Pointwise program_;
  OptionalTensors inputs_;
  DType type_;
  const Shape& shape_;
  const Indices* wanted_;
  int64_t total_;
};

/// What a Conv or MatMul makes of its sums. `channels` is the shape in which a bias broadcasts to `shape`.
Tensor finish_gemm(const Pointwise& epilogue, const Quantised& quantised, const Tensor& sums,
                   const OptionalTensors& inputs, const Shape& channels, const Shape& shape,
                   const Indices* wanted);

}  // namespace ops

}  // namespace ridgeline
