#include "ops/operators/reshape.h"

#include "base/strides.h"
#include "ops/checks.h"

namespace ridgeline {

using namespace ops;

ValueTypes Reshape::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_size(shape);
  check_list("the shape", shape, shape.size(), 0, max_elements);
  if (!assume_equal(element_count(shape), element_count(x.shape)))
    throw UserError("shape {} cannot become {}, which has another number of elements", shape_text(x.shape),
                    shape_text(shape));
  return {{x.type, shape}};
}

Tensors Reshape::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  return {inputs[0]->reshaped(shape)};
}

std::optional<View> Reshape::view_of(const Sizes& from, const Sizes& strides) const {
  const std::optional<Sizes> found = reshaped_strides(from, strides, shape);
  return found ? std::optional(View{*found}) : std::nullopt;
}

}  // namespace ridgeline
