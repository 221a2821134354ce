#include "ops/operators/transpose.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

ValueTypes Transpose::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_list("the permutation", order, x.shape.size(), 0, std::ssize(x.shape) - 1);
  std::vector<bool> seen(x.shape.size());
  for (const int64_t axis : order) {
    require(!seen[axis], "the permutation names axis {} twice", axis);
    seen[axis] = true;
  }
  return {{x.type, permuted(x.shape, order)}};
}

Tensors Transpose::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  return {transpose(*inputs[0], order)};
}

std::optional<View> Transpose::view_of(const Sizes& /*from*/, const Sizes& strides) const {
  return View{permuted(strides, order)};
}

}  // namespace ridgeline
