#pragma once

#include <filesystem>
#include <map>
#include <variant>

#include "onnx/import.h"

// An ONNX model as plain data, so that only the files that read it see protobuf.

namespace ridgeline::importer {

struct GraphRecord;
using Subgraph = std::shared_ptr<const GraphRecord>;

/// `monostate` is a kind of attribute that no converter takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, Shape, std::vector<double>,
                               Constant, Subgraph, std::vector<std::string>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeRecord {
  /// Never empty, and unique within the model.
  std::string name;
  /// Outside the default domain, as in "com.microsoft.Gelu".
  std::string type;
  /// "" is an optional one that is left out.
  std::vector<std::string> inputs, outputs;
  Attributes attributes;
  /// For an operator that ONNX or a plugin may define by a function: the node's proto.
  std::string proto;
};

struct GraphRecord {
  std::map<std::string, Constant> initializers;
  std::vector<NodeRecord> nodes;
  std::vector<std::string> outputs;
  /// The model's own are its ports, and are not listed here.
  std::vector<std::string> inputs;
};

struct ModelRecord {
  int64_t opset = 0;
  std::vector<DeclaredPort> inputs, outputs;
  GraphRecord graph;
  std::vector<std::string> weight_files;
  /// The opset of each other domain.
  std::map<std::string, int64_t> domains;
  bool from_pytorch = false;
  ModelParts parts;
};

/// Reads the model and its weights, with its local functions inlined. Every operator in it is supported.
ModelRecord read_model(const std::filesystem::path& path);
/// What stands for the path of a model that has none.
inline constexpr const char* in_memory = "(in memory)";
ModelRecord read_model(std::span<const std::byte> bytes);
ModelRecord read_model(const ModelParts& parts, const std::string& origin);

/// Calls `work`, and puts `place` before the message of a UserError from it.
auto within(std::string_view place, const auto& work) {
  try {
    return work();
  } catch (const DependsOnValues& error) {
    throw DependsOnValues("{}: {}", place, error.what());
  } catch (const UserError& error) {
    throw UserError("{}: {}", place, error.what());
  }
}

/// Checks that each tensor is written once, before it is read.
void check_order(const ModelRecord& model);

/// Of all that decides what the model computes and what its parts are called.
Hash content_hash(const ModelRecord& model);

/// Calls `visit` on each node of `graph` and of the graphs within it.
void for_each_node(const GraphRecord& graph, const std::function<void(const NodeRecord&)>& visit);

}  // namespace ridgeline::importer
