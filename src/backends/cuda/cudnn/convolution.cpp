#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/cudnn/layers.h"
#include "ops/activation.h"

namespace ridgeline::cuda {
namespace {

using GraphTensor = OperationGraph::Tensor;
using Kind = Activation::Kind;

/// Whether x, y and the residual all have `layout`.
bool all_have(const Problem& problem, bool (*layout)(const Shape&, const Layout&)) {
  const auto fits = [&](const Operand* operand) {
    return operand == nullptr || layout(operand->shape, operand->layout);
  };
  return fits(problem.input(Conv::x)) && fits(problem.input(Conv::residual)) && fits(problem.outputs.data());
}

/// cuDNN has no one-dimensional convolution, so that gets a height of 1, at `place`.
Shape lifted(Shape values, size_t place, int64_t neutral) {
  if (values.size() == place + 1) values.insert(values.end() - 1, neutral);
  return values;
}

/// Nothing for an epilogue that it lacks, or would compute by a minimum or maximum, which turns NaN into a
/// number.
std::optional<cudnnPointwiseMode_t> mode_of(const Pointwise& epilogue) {
  switch (Activation::of(epilogue).value_or(Activation{}).kind) {
    case Kind::sigmoid: return CUDNN_POINTWISE_SIGMOID_FWD;
    case Kind::silu: return CUDNN_POINTWISE_SWISH_FWD;
    case Kind::tanh: return CUDNN_POINTWISE_TANH_FWD;
    case Kind::gelu: return CUDNN_POINTWISE_GELU_FWD;
    case Kind::gelu_tanh: return CUDNN_POINTWISE_GELU_APPROX_TANH_FWD;
    default: return std::nullopt;
  }
}

void add_convolution(OperationGraph& graph, const Conv& conv, const GraphTensor& x, const GraphTensor& w,
                     const GraphTensor& y) {
  const Descriptor how =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(x.shape) - 2)
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, lifted(conv.pads_begin, 0, 0))
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, lifted(conv.pads_end, 0, 0))
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, lifted(conv.dilations, 0, 1))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, lifted(conv.strides, 0, 1))
          .finalize();
  // The groups follow from the channels of x and w.
  graph.add(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x.descriptor)
                .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w.descriptor)
                .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y.descriptor)
                .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, how)
                .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F));
}

}  // namespace

std::string_view convolution_obstacle(const Problem& problem, bool fused) {
  const Operand& w = *problem.inputs[Conv::w];
  if (!computes_in_f32(w.type)) return "it is asked only for FP32 and narrower floats";
  // Some engines take addresses that are less aligned, and then fault or give wrong values.
  const auto aligned = [](const std::optional<Operand>& operand) {
    return !operand || operand->alignment == 16;
  };
  if (!std::ranges::all_of(problem.inputs, aligned) || !aligned(problem.outputs[0]))
    return "it needs operands that are aligned to 16 bytes";
  if (!is_row_major(w.shape, w.layout)) return "it needs dense weights";
  if (!all_have(problem, is_row_major) && !(w.constant && all_have(problem, is_channels_last))) {
    return "it needs all operands row-major, or all with the channels last and constant weights";
  }
  const Pointwise& epilogue = *epilogue_of(problem.op);
  if (fused && !epilogue.program.empty() && !mode_of(epilogue))
    return Activation::of(epilogue) ? "its own activation would turn NaN into a number"
                                    : "it lacks this epilogue";
  const Operand* bias = problem.input(Conv::bias);
  return fused && bias != nullptr && !bias->constant ? "it fuses only a constant bias" : "";
}

CudnnLayer convolution_layer(const Problem& problem, bool fused) {
  CudnnLayer layer{.rest = Epilogue::of(problem)};
  OperationGraph& graph = layer.graph;
  const Operand& output = problem.outputs[0];
  const bool channels_last = problem.inputs[Conv::w]->constant && all_have(problem, is_channels_last);
  const auto bind = [&](Slot slot, const Operand& operand, const Shape& own_shape) {
    const Shape shape = lifted(own_shape, 2, 1);
    const Layout layout = channels_last ? Layout::channels_last(shape) : Layout::row_major(shape);
    return graph.bind(slot, output.type, shape, layout.strides, operand.alignment);
  };
  const auto input = [&](size_t index) {
    return bind(Slot::input(index), *problem.inputs[index], problem.inputs[index]->shape);
  };
  if (channels_last) {
    Shape order(output.shape.size());
    std::iota(order.begin() + 1, order.end(), 2);
    order.back() = 1;
    layer.packings[Conv::w] = {order};
  }

  // Its precompiled engines know this order: convolution, residual, bias, activation.
  const Epilogue epilogue = fused ? std::exchange(layer.rest, {}) : Epilogue{};
  const GraphTensor y = bind(Slot::output(0), output, output.shape);
  int steps_left = int{epilogue.residual} + int{epilogue.bias} + int{!epilogue.program.program.empty()};
  const auto next = [&] { return steps_left-- == 0 ? y : graph.like(y); };
  GraphTensor value = next();
  add_convolution(graph, std::get<Conv>(problem.op), input(Conv::x), input(Conv::w), value);
  const auto add = [&](const GraphTensor& term) {
    value = graph.apply(OperationGraph::function(CUDNN_POINTWISE_ADD), {value, term}, next());
  };
  if (epilogue.residual) add(input(Conv::residual));
  if (epilogue.bias) {
    Shape shape(output.shape.size(), 1);
    shape[1] = output.shape[1];
    layer.packings[Conv::bias] = {.type = output.type};
    add(bind(Slot::input(Conv::bias), *problem.inputs[Conv::bias], shape));
  }
  if (const auto mode = mode_of(epilogue.program)) graph.apply(OperationGraph::function(*mode), {value}, y);
  return layer;
}

}  // namespace ridgeline::cuda
