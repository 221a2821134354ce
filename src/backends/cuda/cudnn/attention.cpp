#include <algorithm>
#include <limits>

#include "backends/cuda/cudnn/layers.h"

namespace ridgeline::cuda {
namespace {

using GraphTensor = OperationGraph::Tensor;

/// cuDNN looks at the strides of dimensions of size 1 too, so those get the ones of a dense B,S,H,D tensor.
Shape settled_strides(const Operand& operand) {
  const Shape& shape = operand.shape;
  Shape strides = operand.layout.strides;
  if (shape[1] == 1) strides[1] = shape[3];
  if (shape[2] == 1) strides[2] = shape[1] * strides[1];
  if (shape[0] == 1) strides[0] = std::max(shape[1] * strides[1], shape[2] * strides[2]);
  return strides;
}

bool is_aligned(const Operand& operand) {
  const Shape strides = settled_strides(operand);
  return operand.alignment == 16 && strides[3] == 1 && operand.shape[3] % 8 == 0 &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [](int64_t stride) { return stride > 0 && stride % 8 == 0; });
}

GraphTensor hide_later_keys(OperationGraph& graph, const GraphTensor& scores) {
  const auto index_along = [&](int64_t axis) {
    return graph.apply(
        OperationGraph::function(CUDNN_POINTWISE_GEN_INDEX).set(CUDNN_ATTR_POINTWISE_AXIS, axis), {scores},
        graph.like(scores, DType::i32));
  };
  const GraphTensor seen = graph.apply(OperationGraph::function(CUDNN_POINTWISE_CMP_GE, DType::boolean),
                                       {index_along(2), index_along(3)}, graph.like(scores, DType::boolean));
  return graph.apply(OperationGraph::function(CUDNN_POINTWISE_BINARY_SELECT),
                     {scores, graph.scalar(-std::numeric_limits<float>::infinity(), 4), seen},
                     graph.like(scores));
}

/// Softmax in the form that cuDNN's fused attention engines look for, with the logarithm of its sum.
GraphTensor softmax(OperationGraph& graph, const GraphTensor& scores, DType type) {
  const Shape rows{scores.shape[0], scores.shape[1], scores.shape[2], 1};
  const auto one_a_row = [&] { return graph.between(rows, row_major_strides(rows)); };
  const auto apply = [&](cudnnPointwiseMode_t mode, const std::vector<GraphTensor>& operands,
                         const GraphTensor& result) {
    return graph.apply(OperationGraph::function(mode), operands, result);
  };
  const GraphTensor largest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, one_a_row());
  const GraphTensor shifted = apply(CUDNN_POINTWISE_SUB, {scores, largest}, graph.like(scores));
  const GraphTensor weights = apply(CUDNN_POINTWISE_EXP, {shifted}, graph.like(scores));
  const GraphTensor sum = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, weights, one_a_row());
  apply(CUDNN_POINTWISE_ADD, {largest, apply(CUDNN_POINTWISE_LOG, {sum}, one_a_row())}, one_a_row());
  return apply(CUDNN_POINTWISE_DIV, {weights, sum}, graph.like(scores, type));
}

}  // namespace

std::string_view attention_obstacle(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  if (output.type != DType::f16 && output.type != DType::bf16) return "its attention is for FP16 and BF16";
  if (problem.input(Attention::mask) != nullptr) {
    return "it is not given masks: a row that is masked throughout must keep the model's value";
  }
  const auto& op = std::get<Attention>(problem.op);
  if (op.scale <= 0) return "it needs a positive scale";
  if (op.behind != Attention::unbounded || op.ahead != Attention::unbounded || op.from_end || op.cap > 0)
    return "it is not given windows or caps";
  const bool aligned =
      is_aligned(output) && std::all_of(problem.inputs.begin(), problem.inputs.begin() + 3,
                                        [](const auto& input) { return is_aligned(*input); });
  return aligned ? "" : "it needs rows that are aligned to 16 bytes";
}

CudnnLayer attention_layer(const Problem& problem) {
  const auto& attention = std::get<Attention>(problem.op);
  CudnnLayer layer;
  OperationGraph& graph = layer.graph;
  const auto bind = [&](Slot slot, const Operand& operand, const Shape& order = {0, 1, 2, 3}) {
    return graph.bind(slot, operand.type, permuted(operand.shape, order),
                      permuted(settled_strides(operand), order), 16);
  };
  const GraphTensor q = bind(Slot::input(Attention::q), *problem.inputs[Attention::q]);
  const GraphTensor k = bind(Slot::input(Attention::k), *problem.inputs[Attention::k], {0, 1, 3, 2});
  const GraphTensor v = bind(Slot::input(Attention::v), *problem.inputs[Attention::v]);
  const GraphTensor y = bind(Slot::output(0), problem.outputs[0]);
  const Shape shape{q.shape[0], q.shape[1], q.shape[2], v.shape[2]};
  GraphTensor scores = graph.matmul(q, k, graph.between(shape, row_major_strides(shape)));
  scores = graph.apply(OperationGraph::function(CUDNN_POINTWISE_MUL),
                       {scores, graph.scalar(static_cast<float>(attention.scale), 4)}, graph.like(scores));
  if (attention.causal) scores = hide_later_keys(graph, scores);
  graph.matmul(softmax(graph, scores, problem.outputs[0].type), v, y);
  return layer;
}

}  // namespace ridgeline::cuda
