#include "ops/evaluate.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/elements.h"
#include "ops/evaluators.h"
#include "ops/infer.h"

namespace ridgeline {
namespace {

std::vector<TensorType> outputs_of(const Op& op, const OptionalTensors& inputs) {
  std::vector<std::optional<TensorType>> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) types[i] = TensorType{inputs[i]->type(), inputs[i]->shape()};
  }
  return infer_outputs(op, types);
}

/// An operator with one output.
Tensor compute(const Op& op, const OptionalTensors& inputs, const TensorType& output) {
  const Tensor& x = *inputs[0];
  const Shape& shape = output.shape;
  return std::visit(
      Overloaded{
          [&](const Conv& conv) { return ops::conv(conv, inputs, shape, nullptr); },
          [&](const GatedConv& conv) { return ops::gated_conv(conv, inputs, shape, nullptr); },
          [&](const MatMul& matmul) { return ops::matmul(matmul, inputs, shape, nullptr); },
          [&](const Attention& attention) { return ops::attention(attention, inputs, shape, nullptr); },
          [&](const Softmax& softmax) { return ops::softmax(softmax, x); },
          [&](const Reduce& reduce) { return ops::reduce(reduce, x, shape); },
          [&](const Pool& pool) { return ops::pool(pool, x, shape); },
          [&](const Resize& resize) { return ops::resize(resize, x); },
          [&](const Concat& concat) { return ops::concat(concat, inputs, output); },
          [&](const Pad& pad) { return ops::pad(pad, x.converted(output.type)); },
          [&](const Gather& gather) { return ops::gather(gather, x, *inputs[1], shape); },
          [&](const Scatter& scatter) { return ops::scatter(scatter, x, *inputs[1], *inputs[2]); },
          [&](const Top& top) { return ops::top(top, x, shape); },
          [&](const CumSum& cumsum) { return ops::cumsum(cumsum, x); },
          [&](const Reshape&) { return x.reshaped(shape); },
          [&](const Transpose& transpose) { return ops::transpose(x, transpose.order); },
          [&](const Slice& slice) { return ops::slice(slice, x); },
          [&](const Expand&) { return ops::strided_part(x, shape, ops::strides_within(x.shape(), shape)); },
          [](const Pointwise&) -> Tensor { throw InternalError("a pointwise has several outputs"); },
          [](const DepthwiseBlock&) -> Tensor { throw InternalError("a block has several outputs"); },
          [](const Recurrent&) -> Tensor { throw InternalError("a recurrence has several outputs"); },
          [](const Norm&) -> Tensor { throw InternalError("a norm has several outputs"); }},
      op);
}

/// Whether `op` treats each index along `axis` of its first input apart from the others, and in the same way.
bool is_batch_axis(const Op& op, int64_t axis, const Shape& shape) {
  return std::visit(
      Overloaded{
          [&](const Norm& norm) { return axis < norm.axis; },
          [&](const Softmax& softmax) { return axis != softmax.axis; },
          [&](const Top& top) { return axis != top.axis; },
          [&](const CumSum& cumsum) { return axis != cumsum.axis; },
          [&](const Reduce& reduce) { return !std::ranges::binary_search(reduce.axes, axis); },
          [&](const Pool&) { return axis < 2; },
          [&](const Pad& pad) { return pad.begin[axis] == 0 && pad.end[axis] == 0; },
          [&](const Resize& resize) { return resize.scales[axis] == 1 && resize.sizes[axis] == shape[axis]; },
          [](const auto&) { return false; }},
      op);
}

/// Evaluates `op` only on the pieces of its input, one index wide in every batch axis, that `indices` lie in.
std::vector<double> elements_by_piece(Op op, const OptionalTensors& inputs, size_t output, const Shape& shape,
                                      const std::vector<int64_t>& indices) {
  const Shape& whole = inputs[0]->shape();
  const Shape strides = row_major_strides(whole);
  Shape piece = whole, output_piece = shape, piece_strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_batch_axis(op, axis, whole)) continue;
    piece[axis] = output_piece[axis] = 1;
    piece_strides[axis] = strides[axis];
    if (auto* resize = std::get_if<Resize>(&op)) resize->sizes[axis] = 1;
  }
  // The places in `indices`, by the input element at which their piece starts.
  std::map<int64_t, std::vector<size_t>> pieces;
  for (size_t i = 0; i < indices.size(); ++i) {
    pieces[ops::offset_of(indices[i], shape, piece_strides)].push_back(i);
  }
  const Shape inner_strides = ops::strides_within(output_piece, shape);
  std::vector<double> values(indices.size());
  for (const auto& [first, places] : pieces) {
    OptionalTensors parts = inputs;
    for (std::optional<Tensor>& part : parts) {
      if (part && piece != whole && part->shape() == whole) {
        part = ops::strided_part(*part, piece, strides, first);
      }
    }
    const Tensor result = evaluate(op, parts)[output];
    for (const size_t i : places)
      values[i] = result.real_at(ops::offset_of(indices[i], shape, inner_strides));
  }
  return values;
}

/// A tensor's shape and its strides in two places, with blocked channels split so that strides suffice.
struct Transfer {
  Shape shape, laid_out, row_major;
};

Transfer transfer_of(const Shape& shape, const Layout& layout) {
  if (layout.block == 0) return {shape, layout.strides, row_major_strides(shape)};
  const SplitChannels split = split_channels(shape, layout, layout.block);
  return {split.shape, split.strides, split_channels(shape, Layout::row_major(shape), layout.block).strides};
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, const OptionalTensors& inputs,
                             const std::vector<DType>& output_types) {
  std::vector<TensorType> outputs = outputs_of(op, inputs);
  for (size_t i = 0; i < std::min(outputs.size(), output_types.size()); ++i)
    outputs[i].type = output_types[i];

  std::vector<Tensor> results;
  if (element_count(outputs[0].shape) == 0) {
    for (const TensorType& output : outputs) results.emplace_back(output.type, output.shape);
  } else if (const auto* pointwise = std::get_if<Pointwise>(&op)) {
    results = ops::pointwise(*pointwise, inputs, outputs);
  } else if (const auto* norm = std::get_if<Norm>(&op)) {
    results = ops::norm(*norm, inputs);
  } else if (const auto* block = std::get_if<DepthwiseBlock>(&op)) {
    results = ops::depthwise_block(*block, inputs);
  } else if (const auto* recurrent = std::get_if<Recurrent>(&op)) {
    results = ops::recurrent(*recurrent, inputs, outputs);
  } else {
    results = {compute(op, inputs, outputs[0])};
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = results[i].converted(outputs[i].type);
  return results;
}

std::vector<double> evaluate_elements(const Op& op, const OptionalTensors& inputs, size_t output,
                                      const std::vector<int64_t>& indices) {
  const TensorType wanted = outputs_of(op, inputs).at(output);
  const Shape& shape = wanted.shape;
  for (const int64_t index : indices) {
    if (index < 0 || index >= element_count(shape)) {
      throw InternalError("an output of shape {} has no element {}", shape_text(shape), index);
    }
  }
  if (indices.empty()) return {};

  Tensor picked;
  if (const auto* conv = std::get_if<Conv>(&op)) {
    picked = ops::conv(*conv, inputs, shape, &indices);
  } else if (const auto* block = std::get_if<DepthwiseBlock>(&op)) {
    picked = ops::depthwise_block(*block, inputs, output, shape, indices);
  } else if (const auto* recurrent = std::get_if<Recurrent>(&op)) {
    picked = ops::recurrent(*recurrent, inputs, output, indices);
  } else if (const auto* gated = std::get_if<GatedConv>(&op)) {
    picked = ops::gated_conv(*gated, inputs, shape, &indices);
  } else if (const auto* matmul = std::get_if<MatMul>(&op)) {
    picked = ops::matmul(*matmul, inputs, shape, &indices);
  } else if (const auto* attention = std::get_if<Attention>(&op)) {
    picked = ops::attention(*attention, inputs, shape, &indices);
  } else if (std::holds_alternative<Pointwise>(op) && !inputs.empty()) {
    OptionalTensors operands;
    for (const std::optional<Tensor>& input : inputs)
      operands.emplace_back(ops::pick(*input, shape, indices));
    picked = evaluate(op, operands)[output];
  } else if (inputs.empty()) {
    picked = ops::pick(evaluate(op, inputs)[output], shape, indices);
  } else {
    return elements_by_piece(op, inputs, output, shape, indices);
  }
  return picked.converted(wanted.type).reals();
}

Tensor gather_elements(const std::byte* first, const TensorType& type, const Layout& layout) {
  Tensor tensor(type.type, type.shape);
  const Transfer transfer = transfer_of(type.shape, layout);
  ops::copy_strided(transfer.shape, size_of(type.type), first, transfer.laid_out, tensor.bytes().data(),
                    transfer.row_major);
  return tensor;
}

void scatter_elements(const Tensor& tensor, std::byte* first, const Layout& layout) {
  const Transfer transfer = transfer_of(tensor.shape(), layout);
  ops::copy_strided(transfer.shape, size_of(tensor.type()), tensor.bytes().data(), transfer.row_major, first,
                    transfer.laid_out);
}

}  // namespace ridgeline
