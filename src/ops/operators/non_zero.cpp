#include "ops/operators/non_zero.h"

#include "ops/checks.h"

namespace ridgeline {

using namespace ops;

ValueTypes NonZero::infer(const OptionalValueTypes& inputs) {
  const ValueType& x = first_of(inputs, 1, 1);
  require(x.type == DType::boolean, "the input is {}, but must be bool", name_of(x.type));
  require(x.shape.size() == 2, "the input has shape {}, but needs two dimensions", shape_text(x.shape));
  return {{DType::i64, x.shape}, {DType::i64, {x.shape[0]}}};
}

Tensors NonZero::evaluate(const OptionalTensors& inputs, const Types& outputs) {
  const Tensor found(DType::i64, outputs[places].shape), totals(DType::i64, outputs[counts].shape);
  const int64_t length = found.shape()[1];
  for (int64_t row = 0; row < totals.count(); ++row) {
    const std::span<const uint8_t> flags = inputs[0]->elements<const uint8_t>().subspan(row * length, length);
    const std::span<int64_t> out = found.elements<int64_t>().subspan(row * length, length);
    int64_t count = 0;
    for (int64_t i = 0; i < length; ++i) {
      if (flags[i] != 0) out[count++] = i;
    }
    std::ranges::fill(out.subspan(count), 0);
    totals.elements<int64_t>()[row] = count;
  }
  return {found, totals};
}

}  // namespace ridgeline
