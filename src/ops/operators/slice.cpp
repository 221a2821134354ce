#include "ops/operators/slice.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

ValueTypes Slice::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  check_list("sizes", sizes, x.shape.size(), 0, max_elements);
  require(starts.size() == x.shape.size(), "starts has {} entries, but needs {}", starts.size(),
          x.shape.size());
  check_list("steps", steps, x.shape.size(), INT64_MIN, INT64_MAX);
  for (size_t i = 0; i < x.shape.size(); ++i) {
    require(steps[i] != 0, "the step along axis {} is 0", i);
    const Size last = starts[i] + (sizes[i] - 1) * steps[i];
    const Size &low = steps[i] > 0 ? starts[i] : last, &high = steps[i] > 0 ? last : starts[i];
    require(assume(max_of(is_equal(sizes[i], 0), is_at_most(0, low) * is_at_most(high + 1, x.shape[i]))),
            "{} elements from {}, {} apart, do not lie in axis {} of shape {}", sizes[i], starts[i], steps[i],
            i, shape_text(x.shape));
  }
  return {{x.type, sizes}};
}

Tensors Slice::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  const Tensor& x = *inputs[0];
  const View view = *view_of(x.shape(), row_major_strides(x.shape()));
  return {strided_part(x, sizes, view.strides, view.offset)};
}

std::optional<View> Slice::view_of(const Sizes& /*from*/, const Sizes& strides) const {
  View view{strides};
  for (size_t i = 0; i < strides.size(); ++i) {
    view.offset += starts[i] * strides[i];
    if (sizes[i].most() > 1) view.strides[i] *= steps[i];
  }
  return view;
}

}  // namespace ridgeline
