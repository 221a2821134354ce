#include "ops/evaluate.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/elements.h"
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

/// Evaluates `op` only on the pieces of its input, one index wide in every batch axis, that `indices` lie in.
std::vector<double> elements_by_piece(Op op, const OptionalTensors& inputs, size_t output, const Shape& shape,
                                      const std::vector<int64_t>& indices) {
  const Shape& whole = inputs[0]->shape();
  const Shape strides = row_major_strides(whole);
  Shape piece = whole, output_piece = shape, piece_strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_batch_axis(op, static_cast<int64_t>(axis))) continue;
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
    // Any other outputs are zeros, as NonZero's counts must be.
    for (const TensorType& output : outputs)
      std::ranges::fill(results.emplace_back(output.type, output.shape).bytes(), std::byte{0});
  } else {
    results = std::visit([&](const auto& specific) { return specific.evaluate(inputs, outputs); }, op);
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

  return std::visit(
      [&](const auto& specific) {
        if constexpr (requires { specific.evaluate_at(inputs, output, shape, indices); }) {
          return specific.evaluate_at(inputs, output, shape, indices).converted(wanted.type).reals();
        } else {
          return elements_by_piece(op, inputs, output, shape, indices);
        }
      },
      op);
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
