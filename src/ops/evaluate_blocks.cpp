// The fused operators, as the operators that they are made of.

#include <map>

#include "ops/elements.h"
#include "ops/evaluators.h"

namespace ridgeline::ops {
namespace {

/// The part of `tensor` at `index` of `axis`.
void narrow(std::optional<Tensor>& tensor, size_t axis, int64_t index) {
  if (!tensor) return;
  Shape shape = tensor->shape();
  const Shape strides = row_major_strides(shape);
  shape[axis] = 1;
  tensor = strided_part(*tensor, shape, strides, index * strides[axis]);
}

}  // namespace

std::vector<Tensor> depthwise_block(const DepthwiseBlock& op, const OptionalTensors& inputs) {
  OptionalTensors own = inputs;
  own.resize(DepthwiseBlock::expansion_bias + 1);
  if (own[DepthwiseBlock::expansion_w]) {
    own[0] = evaluate(plain_1x1(op.expansion),
                      {own[0], own[DepthwiseBlock::expansion_w], own[DepthwiseBlock::expansion_bias]})[0];
  }
  own.resize(DepthwiseBlock::expansion_w);
  std::vector<Tensor> outputs = evaluate(op.conv, own);
  if (op.keep_means) outputs.push_back(evaluate(Reduce{Reduce::Kind::mean, {2, 3}}, {outputs[0]})[0]);
  return outputs;
}

Tensor depthwise_block(const DepthwiseBlock& op, const OptionalTensors& inputs, size_t output,
                       const Shape& shape, const std::vector<int64_t>& wanted) {
  const int64_t pixels = shape[2] * shape[3];
  std::map<int64_t, std::vector<size_t>> planes;
  for (size_t i = 0; i < wanted.size(); ++i) planes[wanted[i] / pixels].push_back(i);
  DepthwiseBlock single = op;
  single.conv.groups = 1;
  Tensor picked(DType::f64, {std::ssize(wanted)});
  OptionalTensors item;
  for (int64_t last_item = -1; const auto& [plane, places] : planes) {
    if (plane / shape[1] != last_item) {
      last_item = plane / shape[1];
      item = inputs;
      item.resize(DepthwiseBlock::expansion_bias + 1);
      for (const size_t image : {DepthwiseBlock::x, DepthwiseBlock::residual})
        narrow(item[image], 0, last_item);
    }
    OptionalTensors own = item;
    for (size_t i = own[DepthwiseBlock::expansion_w] ? 1 : 0; i < own.size(); ++i) {
      narrow(own[i], i == DepthwiseBlock::x || i == DepthwiseBlock::residual ? 1 : 0, plane % shape[1]);
    }
    const Tensor result = depthwise_block(single, own)[output];
    for (const size_t i : places) picked.elements<double>()[i] = result.real_at(wanted[i] % pixels);
  }
  return picked;
}

Tensor gated_conv(const GatedConv& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted) {
  OptionalTensors own(inputs.begin(), inputs.begin() + GatedConv::gate);
  const Tensor& gate = *inputs[GatedConv::gate];
  own[0] = evaluate(Pointwise::apply(Fn::mul, {own[0]->type(), gate.type()}), {own[0], gate})[0];
  return conv(plain_1x1(op.activation), own, shape, wanted);
}

}  // namespace ridgeline::ops
