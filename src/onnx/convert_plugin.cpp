#include "onnx/convert_plugin.h"

#include "base/assume.h"
#include "ops/plugin_calls.h"

namespace ridgeline::importer {
namespace {

PluginAttributes plugin_attributes(Call& c, const rl_operator& definition) {
  using Kind = PluginAttribute::Kind;
  const std::vector<std::string_view> known = listed_names(definition.attributes);
  PluginAttributes all;
  for (const auto& entry : c.other_attributes()) {
    const std::string& name = entry.first;
    if (std::ranges::count(known, name) == 0)
      throw UserError("its plugin does not know the attribute '{}'", name);
    if (definition.shapes == nullptr) continue;
    all.push_back(std::visit(
        Overloaded{
            [&](int64_t value) { return PluginAttribute{name, Kind::integers, {value}}; },
            [&](const Shape& values) { return PluginAttribute{name, Kind::integers, values}; },
            [&](double value) { return PluginAttribute{name, Kind::reals, {}, {value}}; },
            [&](const std::vector<double>& values) { return PluginAttribute{name, Kind::reals, {}, values}; },
            [&](const std::string& text) { return PluginAttribute::of_text(name, text); },
            [&](const auto& /*other*/) -> PluginAttribute {
              throw UserError("attribute '{}' is not numbers or text, which is all that a plugin is shown",
                              name);
            }},
        entry.second));
  }
  return all;
}

/// A kernel that declines the node, at its typical sizes, leaves it to the body.
bool takes_node(const rl_kernel& kernel, const PluginOp& op, const OptionalValueTypes& inputs) {
  if (kernel.run == nullptr || !op.has_body) return kernel.run != nullptr;
  OptionalTypes given;
  for (const std::optional<ValueType>& input : inputs)
    given.push_back(input ? std::optional(TensorType{input->type, input->shape.typical()}) : std::nullopt);
  Types outputs;
  for (const ValueType& output : op.infer({})) outputs.push_back({output.type, output.shape.typical()});
  try {
    const PluginKernel taken(op.type, kernel, op.attributes, given, outputs);
    return true;
  } catch (const UserError&) {
    return false;
  }
}

}  // namespace

ValueId convert_plugin(Call& c, const PluginOperator& defined, const std::vector<ValueId>& by_body) {
  const rl_operator& definition = *defined.definition;
  std::vector<ValueId> inputs;
  for (size_t i = 0; i < c.input_count(); ++i) inputs.push_back(c.optional_input(i));
  while (!inputs.empty() && inputs.back() == no_value) inputs.pop_back();
  const OptionalValueTypes types = c.types_of(inputs);

  PluginOp op{defined.plugin->name, definition.type, plugin_attributes(c, definition)};
  op.has_body = !by_body.empty();
  ValueTypes outputs;
  if (definition.shapes != nullptr)
    outputs = plugin_shapes(definition, op.attributes, types, c.output_count());
  for (size_t i = 0; i < by_body.size(); ++i) {
    if (by_body[i] < 0) throw UserError("its plugin's body gives no tensor for output {}", i);
    const ValueType made(c.type(by_body[i]), c.shape(by_body[i]));
    if (definition.shapes == nullptr) outputs.push_back(made);
    if (outputs[i].type != made.type || !assume_same(outputs[i].shape, made.shape)) {
      throw UserError("its plugin says that output {} is {} {}, but its body gives {} {}", i,
                      name_of(outputs[i].type), shape_text(outputs[i].shape), name_of(made.type),
                      shape_text(made.shape));
    }
    inputs.push_back(by_body[i]);
  }
  for (const ValueType& output : outputs) {
    check_sizes(output.shape, "its result");
    op.types.push_back(output.type);
    op.shapes.push_back(c.sizes().settled(output.shape));
  }
  op.on_cpu = takes_node(definition.cpu, op, types);
  op.on_cuda = takes_node(definition.cuda, op, types);
  const std::vector<ValueId> results = c.emit_all(std::move(op), std::move(inputs));
  for (size_t i = 1; i < results.size(); ++i) c.set_output(i, results[i]);
  return results[0];
}

}  // namespace ridgeline::importer
