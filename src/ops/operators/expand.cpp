#include "ops/operators/expand.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

ValueTypes Expand::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_list("the shape", shape, shape.size(), 0, max_elements);
  check_broadcast("the input", x.shape, shape);
  return {{x.type, shape}};
}

Tensors Expand::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  return {strided_part(*inputs[0], shape, strides_within(inputs[0]->shape(), shape))};
}

std::optional<View> Expand::view_of(const Sizes& from, const Sizes& strides) const {
  return View{broadcast_strides(from, strides, shape)};
}

}  // namespace ridgeline
