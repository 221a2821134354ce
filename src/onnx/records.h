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
                               Constant, Subgraph>;

struct NodeRecord {
  /// Never empty, and unique within the model.
  std::string name;
  std::string type;
  /// "" is an optional one that is left out.
  std::vector<std::string> inputs, outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
};

struct GraphRecord {
  std::map<std::string, Constant> initializers;
  std::vector<NodeRecord> nodes;
  std::vector<std::string> outputs;
};

struct ModelRecord {
  int64_t opset = 0;
  std::vector<DeclaredPort> inputs, outputs;
  GraphRecord graph;
  std::vector<std::string> weight_files;
};

/// Reads the model and its weights, with its local functions inlined. Every operator in it has a converter.
ModelRecord read_model(const std::filesystem::path& path);

/// Checks that each tensor is written once, before it is read.
void check_order(const ModelRecord& model);

/// Of all that decides what the model computes and what its parts are called.
Hash content_hash(const ModelRecord& model);

/// Calls `visit` on each node of `graph` and of the graphs within it.
void for_each_node(const GraphRecord& graph, const std::function<void(const NodeRecord&)>& visit);

}  // namespace ridgeline::importer
