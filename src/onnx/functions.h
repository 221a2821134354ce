#pragma once

#include "onnx/records.h"

namespace onnx {
class NodeProto;
}

// Operators that ONNX itself defines by others.

namespace ridgeline::importer {

bool has_definition(const onnx::NodeProto& node, const ModelRecord& model);

struct Definition {
  /// Its nodes have the name of the one that they define.
  GraphRecord graph;
  int64_t opset = 0;
};

/// What `node`, which lies in a graph of `opset`, stands for. An input that is left out has no type.
Definition definition_of(const NodeRecord& node, int64_t opset, const ModelRecord& model,
                         const OptionalValueTypes& inputs);

}  // namespace ridgeline::importer
