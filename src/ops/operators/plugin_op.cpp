#include "ops/operators/plugin_op.h"

#include "ops/checks.h"
#include "ops/plugin_calls.h"

namespace ridgeline {

RIDGELINE_NAMES(PluginAttribute::Kind, "integers", "reals", "text")

PluginAttribute PluginAttribute::of_text(std::string name, std::string_view text) {
  return {std::move(name), Kind::text, {text.begin(), text.end()}};
}

ValueTypes PluginOp::infer(const OptionalValueTypes& /*inputs*/) const {
  ops::require(!types.empty() && types.size() == shapes.size(), "each output needs a type and a shape");
  ValueTypes outputs;
  for (size_t i = 0; i < types.size(); ++i) outputs.emplace_back(types[i], shapes[i]);
  return outputs;
}

Tensors PluginOp::evaluate(const OptionalTensors& inputs, const Types& /*outputs*/) const {
  OptionalTypes given;
  std::vector<const void*> from;
  for (const std::optional<Tensor>& input : inputs) {
    given.push_back(input ? std::optional(TensorType{input->type(), input->shape()}) : std::nullopt);
    from.push_back(input ? input->bytes().data() : nullptr);
  }
  const PluginKernel kernel(*this, /*on_gpu=*/false, given);
  Tensors results;
  std::vector<void*> to;
  for (size_t i = 0; i < types.size(); ++i)
    to.push_back(results.emplace_back(types[i], shapes[i]).bytes().data());
  const Tensor workspace(DType::u8, {kernel.workspace_bytes()});
  kernel.run({from.data(), to.data(), workspace.bytes().data(), nullptr, 1, on_one_thread});
  return results;
}

}  // namespace ridgeline
