#include "ops/operators/concat.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

ValueTypes Concat::infer(const OptionalValueTypes& inputs) const {
  const size_t count = std::max<size_t>(inputs.size(), 1);
  ValueType output = first_of(inputs, count, count);
  check_axis(axis, output.shape);
  for (size_t i = 1; i < count; ++i) {
    const Sizes& part = inputs[i]->shape;
    check_type("a later input", *inputs[i], output.type);
    Sizes wanted = output.shape;
    if (part.size() == wanted.size()) wanted[axis] = part[axis];
    require(assume_same(part, wanted), "shapes {} and {} cannot be joined along axis {}",
            shape_text(inputs[0]->shape), shape_text(part), axis);
    output.shape[axis] += part[axis];
    check_size(output.shape);
  }
  return {output};
}

Tensors Concat::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  const TensorType& output = outputs[0];
  Tensor result(output.type, output.shape);
  const Shape strides = row_major_strides(output.shape);
  const size_t size = size_of(output.type);
  std::byte* to = result.bytes().data();
  for (const std::optional<Tensor>& input : inputs) {
    const Tensor part = input->converted(output.type);
    copy_strided(part.shape(), size, part.bytes().data(), row_major_strides(part.shape()), to, strides);
    to += part.shape()[axis] * strides[axis] * size;
  }
  return {result};
}

}  // namespace ridgeline
