#include "onnx/graph_reader.h"

#include <fmt/format.h>

#include <charconv>

#include "onnx/converters.h"
#include "onnx/limits.h"
#include "onnx/protos.h"
#include "onnx/sort_nodes.h"
#include "ops/plugins.h"

namespace ridgeline::importer {
namespace {

Attribute take_attribute(onnx::AttributeProto& proto, const std::string& node, const TensorSource& source) {
  using Kind = onnx::AttributeProto;
  switch (proto.type()) {
    case Kind::INT: return proto.i();
    case Kind::FLOAT: return double{proto.f()};
    case Kind::STRING: return proto.s();
    case Kind::INTS: return Shape(proto.ints().begin(), proto.ints().end());
    case Kind::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case Kind::STRINGS: return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case Kind::TENSOR:
      return Constant(source(*proto.mutable_t(), fmt::format("the tensor of node '{}'", node)));
    case Kind::GRAPH: return std::make_shared<const GraphRecord>(take_graph(*proto.mutable_g(), source));
    default: return std::monostate();
  }
}

}  // namespace

TensorSource parts_source(const std::vector<Tensor>& weights) {
  return [&weights](onnx::TensorProto& proto, std::string_view what) -> Tensor {
    if (proto.data_location() != onnx::TensorProto::EXTERNAL) return take_tensor(proto, {}, what);
    size_t index = weights.size();
    for (const auto& entry : proto.external_data())
      std::from_chars(entry.value().data(), entry.value().data() + entry.value().size(), index);
    const TensorType type{element_type(proto.data_type(), what), {proto.dims().begin(), proto.dims().end()}};
    check_size(type.shape, what);
    if (index >= weights.size() || std::ssize(weights[index].bytes()) != type.bytes()) {
      throw UserError("{} is missing, or has the wrong size", what);
    }
    return {type.type, type.shape, {std::make_shared<Tensor>(weights[index]), weights[index].bytes().data()}};
  };
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string type_of(const onnx::NodeProto& node) {
  return is_default_domain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

GraphRecord take_graph(onnx::GraphProto& proto, const TensorSource& source) {
  if (proto.sparse_initializer_size() > 0) {
    throw UserError("initializer '{}' is sparse. Export the model with dense weights",
                    proto.sparse_initializer(0).values().name());
  }
  GraphRecord graph;
  for (onnx::TensorProto& tensor : *proto.mutable_initializer()) {
    const Constant constant(source(tensor, fmt::format("tensor '{}'", tensor.name())));
    if (!graph.initializers.emplace(tensor.name(), constant).second) {
      throw UserError("two initializers are called '{}'. Give each its own name", tensor.name());
    }
  }
  for (onnx::NodeProto& node : *proto.mutable_node()) {
    NodeRecord record{.name = node.name(),
                      .type = type_of(node),
                      .inputs = {node.input().begin(), node.input().end()},
                      .outputs = {node.output().begin(), node.output().end()}};
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!record.attributes.emplace(attribute.name(), take_attribute(attribute, node.name(), source))
               .second) {
        throw UserError("node '{}' has attribute '{}' twice. Export the model again", node.name(),
                        attribute.name());
      }
    }
    if (find_converter(record.type) == nullptr || find_plugin_operator(record.type).definition != nullptr)
      record.proto = node.SerializeAsString();
    graph.nodes.push_back(std::move(record));
  }
  sort_nodes(graph);
  for (const onnx::ValueInfoProto& output : proto.output()) graph.outputs.push_back(output.name());
  for (const onnx::ValueInfoProto& input : proto.input()) {
    if (!graph.initializers.contains(input.name())) graph.inputs.push_back(input.name());
  }
  return graph;
}

}  // namespace ridgeline::importer
