#include "ops/operators/slice.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

Types Slice::infer(const OptionalTypes& inputs) const {
  const TensorType& x = first_of(inputs, 1, 1);
  check_list("sizes", sizes, x.shape.size(), 0, max_elements);
  check_list("starts", starts, x.shape.size(), INT64_MIN, INT64_MAX);
  check_list("steps", steps, x.shape.size(), INT64_MIN, INT64_MAX);
  for (size_t i = 0; i < x.shape.size(); ++i) {
    require(steps[i] != 0, "the step along axis {} is 0", i);
    const __int128 last = starts[i] + static_cast<__int128>(sizes[i] - 1) * steps[i];
    require(sizes[i] == 0 || (starts[i] >= 0 && starts[i] < x.shape[i] && last >= 0 && last < x.shape[i]),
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

std::optional<View> Slice::view_of(const Shape& /*from*/, const Shape& strides) const {
  View view{strides};
  for (size_t i = 0; i < strides.size(); ++i) {
    view.offset += starts[i] * strides[i];
    if (sizes[i] > 1) view.strides[i] *= steps[i];
  }
  return view;
}

}  // namespace ridgeline
