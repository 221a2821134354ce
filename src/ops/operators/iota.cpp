#include "ops/operators/iota.h"

#include <limits>
#include <numeric>

#include "ops/checks.h"

namespace ridgeline {

using namespace ops;

ValueTypes Iota::infer(const OptionalValueTypes& inputs) const {
  require(inputs.empty(), "it has {} inputs, but takes none", inputs.size());
  check_list("the count", Sizes{count}, 1, 0, max_elements);
  require(start.constant_term() <=
              std::numeric_limits<int64_t>::max() - std::max<int64_t>(count.constant_term(), 0),
          "{} numbers from {} do not fit 64 bits", count, start);
  return {{DType::i64, {count}}};
}

Tensors Iota::evaluate(const OptionalTensors& /*inputs*/, const Types& /*outputs*/) const {
  const Tensor result(DType::i64, {count});
  const std::span<int64_t> out = result.elements<int64_t>();
  std::iota(out.begin(), out.end(), int64_t{start});
  return {result};
}

Tensor Iota::evaluate_at(const OptionalTensors& /*inputs*/, size_t /*output*/, const Shape& /*shape*/,
                         const Indices& wanted) const {
  Indices values = wanted;
  for (int64_t& value : values) value += start;
  return Tensor::of_integers(DType::i64, {std::ssize(values)}, values);
}

}  // namespace ridgeline
