#include <fmt/ranges.h>
#include <onnx/inliner/inliner.h>
#include <onnx/onnx_pb.h>

#include <set>

#include "base/error.h"
#include "onnx/converters.h"
#include "onnx/limits.h"
#include "onnx/protos.h"
#include "onnx/records.h"

namespace ridgeline::importer {
namespace {

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

void collect_nodes(onnx::GraphProto& graph, std::vector<onnx::NodeProto*>& nodes) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    nodes.push_back(&node);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) collect_nodes(*attribute.mutable_g(), nodes);
    }
  }
}

/// The first node with a name keeps it. Any other is named for its place in the model.
void name_nodes(const std::vector<onnx::NodeProto*>& nodes) {
  std::set<std::string> taken{""};
  std::vector<size_t> nameless;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!taken.insert(nodes[i]->name()).second) nameless.push_back(i);
  }
  for (const size_t i : nameless) {
    std::string name = nodes[i]->name().empty() ? nodes[i]->op_type() : nodes[i]->name();
    do name += fmt::format("_{}", i);
    while (!taken.insert(name).second);
    nodes[i]->set_name(name);
  }
}

int64_t checked_opset(const onnx::ModelProto& model) {
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (!is_default_domain(opset.domain())) continue;
    if (opset.version() < oldest_opset || opset.version() > newest_opset) {
      throw UserError(
          "the model uses opset {}, and opsets {} to {} are supported. Export it with one of those, or "
          "convert "
          "it with onnx.version_converter",
          opset.version(), oldest_opset, newest_opset);
    }
    return opset.version();
  }
  return 0;
}

void check_operators(const std::vector<onnx::NodeProto*>& nodes) {
  std::map<std::string, std::vector<std::string_view>> users;
  for (const onnx::NodeProto* node : nodes) {
    if (!is_default_domain(node->domain())) {
      users[node->domain() + "." + node->op_type()].emplace_back(node->name());
    } else if (find_converter(node->op_type()) == nullptr) {
      users[node->op_type()].emplace_back(node->name());
    }
  }
  if (users.empty()) return;
  std::vector<std::string> entries;
  for (const auto& [type, names] : users) {
    entries.push_back(fmt::format("{} (node '{}'{})", type, names.front(),
                                  names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : ""));
  }
  throw UserError(
      "unsupported operators: {}. Export the model without them, or cut it where they begin; docs/models.md "
      "lists the supported ones",
      fmt::join(entries, ", "));
}

DeclaredPort read_port(const onnx::ValueInfoProto& info, std::string_view role) {
  const std::string what = fmt::format("{} '{}'", role, info.name());
  if (!info.type().has_tensor_type()) {
    throw UserError(
        "{} is not declared as a tensor. Export the model with tensors for all inputs and outputs", what);
  }
  const auto& type = info.type().tensor_type();
  DeclaredPort port{.name = info.name(), .type = element_type(type.elem_type(), what)};
  port.has_rank = type.has_shape();
  for (const auto& dimension : type.shape().dim()) {
    port.shape.push_back(dimension.has_dim_value() ? std::max<int64_t>(dimension.dim_value(), -1) : -1);
    // Some exporters write "?" for every open size, equal or not.
    port.symbols.push_back(dimension.dim_param() == "?" ? "" : dimension.dim_param());
  }
  return port;
}

GraphRecord take_graph(onnx::GraphProto& proto, const std::filesystem::path& folder);

Attribute take_attribute(onnx::AttributeProto& proto, const std::string& node,
                         const std::filesystem::path& folder) {
  using Kind = onnx::AttributeProto;
  switch (proto.type()) {
    case Kind::INT: return proto.i();
    case Kind::FLOAT: return double{proto.f()};
    case Kind::STRING: return proto.s();
    case Kind::INTS: return Shape(proto.ints().begin(), proto.ints().end());
    case Kind::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case Kind::TENSOR:
      return Constant(take_tensor(*proto.mutable_t(), folder, fmt::format("the tensor of node '{}'", node)));
    case Kind::GRAPH: return std::make_shared<const GraphRecord>(take_graph(*proto.mutable_g(), folder));
    default: return std::monostate();
  }
}

GraphRecord take_graph(onnx::GraphProto& proto, const std::filesystem::path& folder) {
  if (proto.sparse_initializer_size() > 0) {
    throw UserError("initializer '{}' is sparse. Export the model with dense weights",
                    proto.sparse_initializer(0).values().name());
  }
  GraphRecord graph;
  for (onnx::TensorProto& tensor : *proto.mutable_initializer()) {
    const Constant constant(take_tensor(tensor, folder, fmt::format("tensor '{}'", tensor.name())));
    if (!graph.initializers.emplace(tensor.name(), constant).second) {
      throw UserError("two initializers are called '{}'. Give each its own name", tensor.name());
    }
  }
  for (onnx::NodeProto& node : *proto.mutable_node()) {
    NodeRecord record{.name = node.name(),
                      .type = node.op_type(),
                      .inputs = {node.input().begin(), node.input().end()},
                      .outputs = {node.output().begin(), node.output().end()}};
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!record.attributes.emplace(attribute.name(), take_attribute(attribute, node.name(), folder))
               .second) {
        throw UserError("node '{}' has attribute '{}' twice. Export the model again", node.name(),
                        attribute.name());
      }
    }
    graph.nodes.push_back(std::move(record));
  }
  for (const onnx::ValueInfoProto& output : proto.output()) graph.outputs.push_back(output.name());
  return graph;
}

void inline_functions(onnx::ModelProto& model) {
  if (model.functions_size() == 0) return;
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& error) {
    throw UserError("the model's functions cannot be inlined: {}. Export it without functions", error.what());
  }
}

/// `nodes` are those of `graph` and of the graphs within it.
std::vector<std::string> weight_files(const onnx::GraphProto& graph,
                                      const std::vector<onnx::NodeProto*>& nodes,
                                      const std::filesystem::path& folder) {
  std::set<std::string> files;
  const auto add = [&](const onnx::TensorProto& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") files.insert(folder / entry.value());
    }
  };
  std::ranges::for_each(graph.initializer(), add);
  for (const onnx::NodeProto* node : nodes) {
    for (const onnx::AttributeProto& attribute : node->attribute()) {
      add(attribute.t());
      std::ranges::for_each(attribute.g().initializer(), add);
    }
  }
  return {files.begin(), files.end()};
}

ModelRecord take_model(onnx::ModelProto& proto, const std::filesystem::path& folder) {
  inline_functions(proto);
  ModelRecord model{.opset = checked_opset(proto)};
  std::vector<onnx::NodeProto*> nodes;
  collect_nodes(*proto.mutable_graph(), nodes);
  name_nodes(nodes);
  check_operators(nodes);
  if (model.opset == 0)
    throw UserError("the model names no ONNX opset, so it may be cut short. Export it again");
  if (proto.graph().output_size() == 0) throw UserError("the model has no outputs. Export it again");

  model.weight_files = weight_files(proto.graph(), nodes, folder);
  model.graph = take_graph(*proto.mutable_graph(), folder);
  for (const onnx::ValueInfoProto& input : proto.graph().input()) {
    if (!model.graph.initializers.contains(input.name())) model.inputs.push_back(read_port(input, "input"));
  }
  for (const onnx::ValueInfoProto& output : proto.graph().output()) {
    model.outputs.push_back(read_port(output, "output"));
  }
  check_order(model);
  return model;
}

}  // namespace

ModelRecord read_model(const std::filesystem::path& path) {
  onnx::ModelProto proto;
  if (!parse_file(path, proto) || !proto.has_graph()) {
    throw UserError("'{}' is damaged, cut short or not an ONNX model. Export or download it again",
                    path.string());
  }
  try {
    return take_model(proto, path.parent_path());
  } catch (const UserError& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
}

}  // namespace ridgeline::importer
