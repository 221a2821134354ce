#include "ops/infer.h"

#include "ops/checks.h"

namespace ridgeline {

ValueTypes infer_values(const Op& op, const OptionalValueTypes& inputs) {
  for (const std::optional<ValueType>& input : inputs) {
    if (input) ops::check_size(input->shape);
  }
  ValueTypes outputs = std::visit([&](const auto& specific) { return specific.infer(inputs); }, op);
  for (const ValueType& output : outputs) ops::check_size(output.shape);
  return outputs;
}

Types infer_outputs(const Op& op, const OptionalTypes& inputs) {
  const ValueTypes outputs = infer_values(op, {inputs.begin(), inputs.end()});
  return {outputs.begin(), outputs.end()};
}

}  // namespace ridgeline
