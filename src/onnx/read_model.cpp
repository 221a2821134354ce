#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include <set>

#include "base/error.h"
#include "onnx/functions.h"
#include "onnx/graph_reader.h"
#include "onnx/limits.h"
#include "onnx/local_functions.h"
#include "onnx/narrow_types.h"
#include "onnx/protos.h"
#include "onnx/records.h"

namespace ridgeline::importer {
namespace {

void collect_nodes(onnx::GraphProto& graph, std::vector<onnx::NodeProto*>& nodes, int depth = 0) {
  if (depth > deepest_nesting)
    throw UserError("its graphs nest over {} deep, which is the limit", deepest_nesting);
  if (nodes.size() + graph.node_size() > most_nodes)
    throw UserError("it has over {} nodes, which is the limit", most_nodes);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    nodes.push_back(&node);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) collect_nodes(*attribute.mutable_g(), nodes, depth + 1);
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

void check_operators(const std::vector<onnx::NodeProto*>& nodes, const ModelRecord& model) {
  std::map<std::string, std::vector<std::string_view>> users;
  for (const onnx::NodeProto* node : nodes) {
    if (!is_known(*node, model)) users[type_of(*node)].emplace_back(node->name());
  }
  if (users.empty()) return;
  std::vector<std::string> entries;
  for (const auto& [type, names] : users) {
    entries.push_back(fmt::format("{} (node '{}'{})", type, names.front(),
                                  names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : ""));
  }
  throw UserError(
      "unsupported operators: {}. Export the model without them, cut it where they begin, or give a --plugin "
      "that "
      "defines them; docs/operators.md lists the supported ones",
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

void refer_to_weight(onnx::TensorProto& tensor, size_t index, DType type) {
  onnx::TensorProto reference;
  reference.set_name(tensor.name());
  reference.set_data_type(element_code(type));
  *reference.mutable_dims() = tensor.dims();
  reference.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& location = *reference.add_external_data();
  location.set_key("location");
  location.set_value(std::to_string(index));
  tensor = std::move(reference);
}

ModelRecord take_model(onnx::ModelProto& proto, const std::filesystem::path& folder,
                       const TensorSource& source) {
  inline_local_functions(proto);
  ModelRecord model{.opset = checked_opset(proto), .from_pytorch = proto.producer_name() == "pytorch"};
  for (const onnx::OperatorSetIdProto& opset : proto.opset_import()) {
    if (!is_default_domain(opset.domain())) model.domains[opset.domain()] = opset.version();
  }
  std::vector<onnx::NodeProto*> nodes;
  collect_nodes(*proto.mutable_graph(), nodes);
  name_nodes(nodes);
  check_operators(nodes, model);
  name_narrow_types(proto.graph(), nodes);
  if (model.opset == 0)
    throw UserError("the model names no ONNX opset, so it may be cut short. Export it again");
  if (proto.graph().output_size() == 0) throw UserError("the model has no outputs. Export it again");

  model.weight_files = weight_files(proto.graph(), nodes, folder);
  model.graph = take_graph(*proto.mutable_graph(), [&](onnx::TensorProto& tensor, std::string_view what) {
    model.parts.weights.push_back(source(tensor, what));
    refer_to_weight(tensor, model.parts.weights.size() - 1, model.parts.weights.back().type());
    return model.parts.weights.back();
  });
  model.graph.inputs.clear();
  proto.mutable_graph()->clear_value_info();
  model.parts.structure = proto.SerializeAsString();
  for (const onnx::ValueInfoProto& input : proto.graph().input()) {
    if (!model.graph.initializers.contains(input.name())) model.inputs.push_back(read_port(input, "input"));
  }
  for (const onnx::ValueInfoProto& output : proto.graph().output()) {
    const onnx::TypeProto& type = output.type();
    const bool is_bare = type.value_case() == onnx::TypeProto::VALUE_NOT_SET ||
                         (type.has_tensor_type() && type.tensor_type().elem_type() == 0);
    model.outputs.push_back(is_bare
                                ? DeclaredPort{.name = output.name(), .has_rank = false, .has_type = false}
                                : read_port(output, "output"));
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
  const auto source = [&](onnx::TensorProto& tensor, std::string_view what) {
    return take_tensor(tensor, path, what);
  };
  return within(path.string(), [&] { return take_model(proto, path.parent_path(), source); });
}

ModelRecord read_model(std::span<const std::byte> bytes) {
  onnx::ModelProto proto;
  if (!std::in_range<int>(bytes.size()) ||
      !proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !proto.has_graph())
    throw UserError(
        "the model's {} bytes are damaged, cut short or not an ONNX model. Export or download it again",
        bytes.size());
  const auto source = [&](onnx::TensorProto& tensor, std::string_view what) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
      throw UserError("{} keeps its data in a file of its own. Give the model's path, and not its bytes",
                      what);
    return take_tensor(tensor, {}, what);
  };
  return within(in_memory, [&] { return take_model(proto, {}, source); });
}

ModelRecord read_model(const ModelParts& parts, const std::string& origin) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(parts.structure))
    throw UserError("the model in '{}' is damaged. Build it again", origin);
  ModelRecord model = within(origin, [&] { return take_model(proto, {}, parts_source(parts.weights)); });
  model.weight_files.clear();
  return model;
}

}  // namespace ridgeline::importer
