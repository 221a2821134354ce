#include "onnx/call.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "onnx/converters.h"
#include "onnx/shape_arithmetic.h"

namespace ridgeline::importer {
namespace {

/// Of an input that is loaded at import. A small file can describe a huge constant.
constexpr int64_t most_known_elements = int64_t{1} << 26;

}  // namespace

Call::Call(Graph& graph, const NodeRecord& node, Site site)
    : Composer(graph, site.sizes, node.name),
      node_(node),
      site_(std::move(site)),
      used_inputs_(node.inputs.size()),
      outputs_(node.outputs.size(), no_value) {}

std::vector<ValueId> Call::convert(Graph& graph, const NodeRecord& node, Site site) {
  return convert(graph, node, std::move(site), find_converter(node.type));
}

std::vector<ValueId> Call::convert(Graph& graph, const NodeRecord& node, Site site,
                                   const std::function<ValueId(Call&)>& converter) {
  Call call(graph, node, std::move(site));
  call.set_output(0, converter(call));
  call.sizes().record(node.name);
  return call.finish();
}

std::vector<ValueId> Call::convert_other(std::string_view type, std::vector<ValueId> inputs,
                                         Attributes attributes, std::vector<bool> wanted) {
  NodeRecord node{.name = node_.name,
                  .type = std::string(type),
                  .outputs = std::vector<std::string>(wanted.size()),
                  .attributes = std::move(attributes)};
  for (const ValueId x : inputs) node.inputs.push_back(x < 0 ? "" : graph()[x].name);
  Site site = site_;
  site.opset = 23;
  site.inputs = std::move(inputs);
  site.wanted = std::move(wanted);
  return convert(graph(), node, std::move(site));
}

ValueId Call::as(std::string_view type, std::vector<ValueId> inputs, Attributes attributes) {
  return convert_other(type, std::move(inputs), std::move(attributes), {true}).front();
}

ValueId Call::wholly_as(std::string_view type, std::vector<ValueId> inputs, Attributes attributes) {
  outputs_ = convert_other(type, std::move(inputs), std::move(attributes), site_.wanted);
  return outputs_.empty() ? no_value : outputs_.front();
}

Attributes Call::other_attributes() {
  Attributes others;
  for (const auto& [name, attribute] : node_.attributes) {
    if (std::ranges::count(used_attributes_, &attribute) == 0) others.emplace(name, *use(name));
  }
  return others;
}

ValueId Call::any_input(size_t index) {
  if (!has_input(index)) throw UserError("input {} is missing. Export the model again", index);
  used_inputs_[index] = true;
  return site_.inputs[index];
}

ValueId Call::input(size_t index) {
  const ValueId x = any_input(index);
  if (x < 0)
    throw UserError("input '{}' is a sequence or an empty optional, but must be a tensor",
                    node_.inputs[index]);
  return x;
}

Runs Call::sequence_input(size_t index) {
  const ValueId id = any_input(index);
  if (id >= 0) throw UserError("input '{}' is a tensor, but must be a sequence", node_.inputs[index]);
  return runs_of(id);
}

ValueId Call::sequence_of(Runs runs) {
  site_.sequences.push_back(std::move(runs));
  return no_value - static_cast<ValueId>(site_.sequences.size());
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
  if (!assume_equal(element_count(shape(x)), 1)) {
    throw UserError("input '{}' has shape {}, but must be a single value", node_.inputs[index],
                    shape_text(shape(x)));
  }
  return reshape(x, {});
}

Tensor Call::value_of(ValueId x, std::string_view role, const std::vector<ValueId>& also) {
  if (element_count(shape(x)) > most_known_elements) {
    throw UserError("its {} has shape {}, which is past the limit of {} elements", role, shape_text(shape(x)),
                    most_known_elements);
  }
  if (const std::optional<Constant> value = constant_of(x)) return value->load();
  if (!is_staged()) {
    throw DependsOnValues(
        "its {} depends on the values of the model's inputs, and decides more than sizes. Only 'ridgeline "
        "build' takes such a "
        "model. For the other commands, cut the model before this node, or export it with a constant here",
        role);
  }
  return site_.stager.reveal(x, also, node_.name);
}

Sizes Call::sizes_of(ValueId x, std::string_view role, const Symbol& bounds,
                     const std::vector<ValueId>& also) {
  if (const KnownElements* known = sizes().known(x); known != nullptr && known->denominator == 1)
    return known->numerators;
  if (constant_of(x) || is_staged()) return value_of(x, role, also).converted(DType::i64).integers();
  const int64_t count = element_count(shape(x));
  if (count > most_known_sizes) return value_of(x, role).integers();
  const std::string place = sizes().place_in(node_.name);
  ReadSizes read;
  for (int64_t i = 0; i < count; ++i)
    read.symbols.push_back(sizes().define(fmt::format("{}[{}]", place, i), bounds));
  if (count > 0) emit_all(read, {cast(x, DType::i64)});
  Sizes values = sizes().settled(read.symbols);
  if (!is_float(type(x))) sizes().note(x, {values});
  return values;
}

ValueId Call::integer_input(size_t index, std::string_view role) {
  const ValueId x = input(index);
  if (is_float(type(x))) {
    throw UserError("its {} input, '{}', is {}, but must hold integers", role, node_.inputs[index],
                    name_of(type(x)));
  }
  return x;
}

Sizes Call::size_list(size_t index, std::string_view role, const Symbol& bounds) {
  const ValueId x = integer_input(index, role);
  return sizes_of(x, fmt::format("{} input, '{}',", role, node_.inputs[index]), bounds);
}

Size Call::size_input(size_t index, std::string_view role, const Symbol& bounds) {
  const ValueId x = scalar_input(index);
  // What is read is noted for the input itself, unless it is only assumed to have one element.
  if (shape(integer_input(index, role)).is_fixed()) return size_list(index, role, bounds).front();
  return sizes_of(x, role, bounds).front();
}

Tensor Call::known(size_t index, std::string_view role) {
  const ValueId x = input(index);
  return value_of(x, fmt::format("{} input, '{}',", role, node_.inputs[index]));
}

Shape Call::known_integers(size_t index, std::string_view role) {
  integer_input(index, role);
  return known(index, role).integers();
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
