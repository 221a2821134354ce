#include "onnx/call.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace ridgeline::importer {
namespace {

/// Of an input that is loaded at import. A small file can describe a huge constant.
constexpr int64_t most_known_elements = int64_t{1} << 26;

}  // namespace

Call::Call(Graph& graph, const NodeRecord& node, Site site)
    : Composer(graph, node.name),
      node_(node),
      site_(std::move(site)),
      used_inputs_(node.inputs.size()),
      outputs_(node.outputs.size(), no_value) {}

ValueId Call::input(size_t index) {
  if (!has_input(index)) throw UserError("input {} is missing. Export the model again", index);
  used_inputs_[index] = true;
  return site_.inputs[index];
}

ValueId Call::input(size_t index, int64_t least_rank) {
  const ValueId x = input(index);
  if (rank(x) < least_rank) {
    throw UserError("input '{}' has shape {}, but needs at least {} dimensions", node_.inputs[index],
                    shape_text(shape(x)), least_rank);
  }
  return x;
}

std::vector<ValueId> Call::inputs() {
  std::vector<ValueId> all{input(0)};
  for (size_t i = 1; i < site_.inputs.size(); ++i) all.push_back(input(i));
  return all;
}

ValueId Call::scalar_input(size_t index) {
  const ValueId x = input(index);
  if (element_count(shape(x)) != 1) {
    throw UserError("input '{}' has shape {}, but must be a single value", node_.inputs[index],
                    shape_text(shape(x)));
  }
  return reshape(x, {});
}

Tensor Call::known(size_t index, std::string_view role) {
  const std::optional<Constant> value = constant_of(input(index));
  if (!value) {
    throw UserError(
        "its {} input, '{}', depends on the values of the model's inputs, but must be known at build time. "
        "Export the model with it as a constant, or computed from shapes alone",
        role, node_.inputs[index]);
  }
  if (element_count(value->shape()) > most_known_elements) {
    throw UserError("its {} input, '{}', has shape {}, which is past the limit of {} elements", role,
                    node_.inputs[index], shape_text(value->shape()), most_known_elements);
  }
  return value->load();
}

Shape Call::known_integers(size_t index, std::string_view role) {
  const Tensor tensor = known(index, role);
  if (is_float(tensor.type())) {
    throw UserError("its {} input, '{}', is {}, but must hold integers", role, node_.inputs[index],
                    name_of(tensor.type()));
  }
  return tensor.integers();
}

int64_t Call::known_integer(size_t index, std::string_view role) {
  scalar_input(index);
  return known_integers(index, role).front();
}

std::optional<Shape> Call::attribute_then_input(std::string_view name, int64_t since, size_t index) {
  if (opset() < since) return find<Shape>(name);
  if (has_input(index)) return known_integers(index, name);
  return std::nullopt;
}

size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const std::optional<std::string> value = find<std::string>(name);
  if (!value) return 0;
  const auto* found = std::ranges::find(options, *value);
  if (found == options.end()) {
    throw UserError("{} = '{}' is not supported. Export the model with one of: {}", name, *value,
                    fmt::join(std::vector<std::string>(options.begin(), options.end()), ", "));
  }
  return found - options.begin();
}

void Call::expect(std::string_view name, int64_t supported) {
  if (const int64_t value = integer(name, supported); value != supported) {
    throw UserError("{0} = {1} is not supported. Export the model with {0} = {2}", name, value, supported);
  }
}

void Call::set_output(size_t index, ValueId value) {
  if (index < outputs_.size()) outputs_[index] = value;
}

std::vector<ValueId> Call::finish() const {
  for (const auto& [name, attribute] : node_.attributes) {
    if (std::ranges::count(used_attributes_, &attribute) == 0) {
      throw UserError("attribute '{}' is not supported at opset {}. Export the model without it", name,
                      opset());
    }
  }
  for (size_t i = 0; i < used_inputs_.size(); ++i) {
    if (has_input(i) && !used_inputs_[i]) {
      throw UserError("input {}, '{}', is not supported at opset {}. Export the model without it", i,
                      node_.inputs[i], opset());
    }
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (wants(i) && outputs_[i] == no_value) {
      throw UserError("output {}, '{}', is not supported. Export the model without it", i, node_.outputs[i]);
    }
  }
  return outputs_;
}

const Attribute* Call::use(std::string_view name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  used_attributes_.push_back(&found->second);
  return &found->second;
}

}  // namespace ridgeline::importer
