#include "ops/infer.h"

#include "ops/checks.h"

namespace ridgeline {

Types infer_outputs(const Op& op, const OptionalTypes& inputs) {
  for (const std::optional<TensorType>& input : inputs) {
    if (input) ops::check_size(input->shape);
  }
  Types outputs = std::visit([&](const auto& specific) { return specific.infer(inputs); }, op);
  for (const TensorType& output : outputs) ops::check_size(output.shape);
  return outputs;
}

}  // namespace ridgeline
