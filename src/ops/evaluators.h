#pragma once

#include "ops/evaluate.h"

// The evaluators behind `evaluate`. Their inputs have passed `infer_outputs`, and their outputs are not
// empty. One that is given no types answers in a type of its choice, which the caller then rounds.
namespace ridgeline::ops {

inline const Tensor* optional_input(const OptionalTensors& inputs, size_t index) {
  return index < inputs.size() && inputs[index] ? &*inputs[index] : nullptr;
}

/// The row-major places of the output elements that are wanted, as a vector. Null asks for the whole output.
using Wanted = const std::vector<int64_t>*;

std::vector<Tensor> pointwise(const Pointwise& op, const OptionalTensors& inputs,
                              const std::vector<TensorType>& outputs);

// evaluate_products.cpp
/// The f64 `result` of an Attention or Norm, as the levels that its `output_scales` make of it, if it has
/// any. `shape` is that of the whole output.
Tensor as_levels(const Op& op, DType type, const Tensor& result, const OptionalTensors& inputs,
                 const Shape& shape, Wanted wanted);
Tensor conv(const Conv& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted);
Tensor matmul(const MatMul& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted);
Tensor attention(const Attention& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted);

// evaluate_blocks.cpp
std::vector<Tensor> depthwise_block(const DepthwiseBlock& op, const OptionalTensors& inputs);
/// Only the channels that hold the wanted elements are computed. `shape` is that of output `output`.
Tensor depthwise_block(const DepthwiseBlock& op, const OptionalTensors& inputs, size_t output,
                       const Shape& shape, const std::vector<int64_t>& wanted);
Tensor gated_conv(const GatedConv& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted);

// recurrent.cpp
std::vector<Tensor> recurrent(const Recurrent& op, const OptionalTensors& inputs,
                              const std::vector<TensorType>& outputs);
Tensor recurrent(const Recurrent& op, const OptionalTensors& inputs, size_t output,
                 const std::vector<int64_t>& wanted);

// evaluate_lines.cpp
std::vector<Tensor> norm(const Norm& op, const OptionalTensors& inputs);
Tensor softmax(const Softmax& op, const Tensor& x);
Tensor reduce(const Reduce& op, const Tensor& x, const Shape& shape);
Tensor cumsum(const CumSum& op, const Tensor& x);
Tensor pool(const Pool& op, const Tensor& x, const Shape& shape);

// evaluate_picks.cpp
Tensor scatter(const Scatter& op, const Tensor& data, const Tensor& indices, const Tensor& updates);
Tensor top(const Top& op, const Tensor& x, const Shape& shape);

// evaluate_moves.cpp
Tensor resize(const Resize& op, Tensor x);
Tensor concat(const Concat& op, const OptionalTensors& inputs, const TensorType& output);
Tensor pad(const Pad& op, Tensor x);
Tensor gather(const Gather& op, const Tensor& data, const Tensor& indices, const Shape& shape);
Tensor transpose(const Tensor& x, const Shape& order);
Tensor slice(const Slice& op, const Tensor& x);

}  // namespace ridgeline::ops
