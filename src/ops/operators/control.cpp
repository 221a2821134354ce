#include "ops/operators/control.h"

#include "ops/checks.h"

namespace ridgeline {

using namespace ops;

Tensors Control::evaluate(const OptionalTensors& /*inputs*/, const Types& /*outputs*/) {
  throw InternalError("only an engine can carry out control flow");
}

ValueTypes ReadSizes::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 1, 1);
  require(x.type == DType::i64 && element_count(x.shape) == symbols.size() &&
              std::ranges::all_of(symbols, &Size::symbol),
          "it needs a symbol for each element of an i64 tensor");
  return {x};
}

ValueTypes Seed::infer(const OptionalValueTypes& inputs) {
  require(inputs.empty(), "it takes no inputs");
  return {{DType::i64}};
}

ValueTypes Enter::infer(const OptionalValueTypes& inputs) const {
  require(!shapes.empty() && carried >= 0 && carried <= std::ssize(shapes) && trip.symbol() != nullptr &&
              std::ranges::all_of(varying, &Size::symbol),
          "its body is malformed");
  first_of(inputs, shapes.size(), shapes.size());
  ValueTypes outputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    require(inputs[i]->shape.size() == shapes[i].size(), "input {} has another rank than its body takes", i);
    outputs.emplace_back(inputs[i]->type, shapes[i]);
  }
  return outputs;
}

ValueTypes Leave::infer(const OptionalValueTypes& inputs) const {
  require(
      !inputs.empty() && stacked >= std::ssize(joined) && stacked <= std::ssize(inputs) - std::ssize(shapes),
      "its body is malformed");
  first_of(inputs, inputs.size(), inputs.size());
  ValueTypes outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Sizes& shape = outputs.emplace_back(*inputs[i]).shape;
    if (i + joined.size() >= inputs.size()) {
      require(!shape.empty(), "input {} has no axis to join", i);
      shape[0] = joined[i + joined.size() - inputs.size()];
    } else if (i + stacked >= inputs.size()) {
      shape.insert(shape.begin(), trips);
    }
    if (i >= shapes.size()) continue;
    require(shape.size() == shapes[i].size(), "carried value {} changes its rank", i);
    shape = shapes[i];
  }
  return outputs;
}

ValueTypes Choose::infer(const OptionalValueTypes& inputs) const {
  const size_t count = std::max<size_t>(inputs.size() / 2, 1);
  first_of(inputs, 2 * count, 2 * count);
  ValueTypes outputs;
  for (size_t i = 0; i < count; ++i) {
    ValueType& output = outputs.emplace_back(*inputs[i]);
    const ValueType& other = *inputs[count + i];
    require(other.type == output.type && other.shape.size() == output.shape.size(),
            "its branches differ in the type or rank of output {}", i);
    for (size_t axis = 0; axis < other.shape.size(); ++axis)
      output.shape[axis] = choice_of(first, output.shape[axis], other.shape[axis]);
  }
  return outputs;
}

}  // namespace ridgeline
