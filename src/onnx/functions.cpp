#include "onnx/functions.h"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "onnx/converters.h"
#include "onnx/graph_reader.h"
#include "onnx/protos.h"
#include "ops/plugins.h"

namespace ridgeline::importer {
namespace {

/// Null if the operator has no definition.
const onnx::OpSchema* schema_of(const onnx::NodeProto& node, int64_t opset, const ModelRecord& model) {
  const bool usual = is_default_domain(node.domain());
  if (!usual && !model.domains.contains(node.domain())) return nullptr;
  const auto version = static_cast<int>(usual ? opset : model.domains.at(node.domain()));
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.op_type(), version, usual ? "" : node.domain());
  if (schema == nullptr || node.op_type() == "Bernoulli")
    return nullptr;  // Its definition draws random numbers.
  return schema->HasFunction() || schema->HasContextDependentFunction() ? schema : nullptr;
}

onnx::FunctionProto function_for(const onnx::OpSchema& schema, const onnx::NodeProto& node,
                                 const OptionalValueTypes& inputs) {
  std::vector<onnx::TypeProto> types(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i] && i < node.input_size() && !node.input(i).empty()) types[i].mutable_sequence_type();
    if (!inputs[i]) continue;
    types[i].mutable_tensor_type()->set_elem_type(element_code(inputs[i]->type));
    onnx::TensorShapeProto& shape = *types[i].mutable_tensor_type()->mutable_shape();
    for (const Size& size : inputs[i]->shape) {
      onnx::TensorShapeProto::Dimension& dimension = *shape.add_dim();
      if (size.is_fixed()) dimension.set_dim_value(size);
    }
  }
  onnx::FunctionProto function;
  try {
    schema.Verify(node);
    if (schema.HasFunction()) return *schema.GetFunction();
    if (schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types), function))
      return function;
  } catch (const std::exception& error) {
    throw UserError("{}. Export the model again", error.what());
  }
  throw UserError(
      "ONNX has no definition of it for these inputs and attributes. Export the model without it");
}

using Defaults = std::map<std::string, onnx::AttributeProto>;

/// Names the nodes after `caller`, and gives them those of its attributes that they refer to.
void bind_to(onnx::GraphProto& graph, const onnx::NodeProto& caller, Defaults& defaults) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    node.set_name(caller.name());
    google::protobuf::RepeatedPtrField<onnx::AttributeProto> attributes;
    attributes.Swap(node.mutable_attribute());
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.has_g()) bind_to(*attribute.mutable_g(), caller, defaults);
      const onnx::AttributeProto* value = &attribute;
      if (const std::string& outer = attribute.ref_attr_name(); !outer.empty()) {
        const auto given = std::ranges::find(caller.attribute(), outer, &onnx::AttributeProto::name);
        value = given != caller.attribute().end() ? &*given : &defaults[outer];
      }
      if (value->type() == onnx::AttributeProto::UNDEFINED) continue;
      (*node.add_attribute() = *value).set_name(attribute.name());
    }
  }
}

Definition bound_definition(const onnx::FunctionProto& function, const onnx::NodeProto& caller,
                            Defaults defaults, int64_t opset, const ModelRecord& model) {
  onnx::GraphProto graph;
  *graph.mutable_node() = function.node();
  bind_to(graph, caller, defaults);

  Definition definition{take_graph(graph, parts_source(model.parts.weights)), opset};
  definition.graph.inputs.assign(function.input().begin(), function.input().end());
  definition.graph.outputs.assign(function.output().begin(), function.output().end());
  for (const onnx::OperatorSetIdProto& used : function.opset_import()) {
    if (is_default_domain(used.domain())) definition.opset = used.version();
  }
  return definition;
}

}  // namespace

bool is_known(const onnx::NodeProto& node, const ModelRecord& model) {
  const std::string type = type_of(node);
  return find_converter(type) != nullptr || find_plugin_operator(type).definition != nullptr ||
         schema_of(node, model.opset, model) != nullptr;
}

Definition definition_of(const NodeRecord& node, int64_t opset, const ModelRecord& model,
                         const OptionalValueTypes& inputs) {
  onnx::NodeProto caller;
  const onnx::OpSchema* schema =
      caller.ParseFromString(node.proto) ? schema_of(caller, opset, model) : nullptr;
  if (schema == nullptr) throw UserError("this operator is not supported. Export the model without it");
  Defaults defaults;
  for (const auto& [name, attribute] : schema->attributes()) defaults[name] = attribute.default_value;
  return bound_definition(function_for(*schema, caller, inputs), caller, std::move(defaults), opset, model);
}

Definition definition_from_text(const char* text, const NodeRecord& node, int64_t opset,
                                const ModelRecord& model) {
  onnx::FunctionProto function;
  try {
    if (const auto status = onnx::OnnxParser::Parse(function, text); !status.IsOK())
      throw UserError("{}", status.ErrorMessage());
  } catch (const std::exception& error) {
    throw UserError("it is no ONNX function: {}", error.what());
  }
  onnx::NodeProto caller;
  if (!caller.ParseFromString(node.proto))
    throw InternalError("the node was read before its plugin was loaded");
  Defaults defaults;
  for (const onnx::AttributeProto& attribute : function.attribute_proto())
    defaults[attribute.name()] = attribute;
  Definition definition = bound_definition(function, caller, std::move(defaults), opset, model);
  check_order({.graph = definition.graph});
  return definition;
}

}  // namespace ridgeline::importer
