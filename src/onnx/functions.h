#pragma once

#include "onnx/records.h"

namespace onnx {
class NodeProto;
}

// Operators that ONNX itself, or a plugin, defines by others.

namespace ridgeline::importer {

/// Whether its operator has a converter or a definition, or is a plugin's.
bool is_known(const onnx::NodeProto& node, const ModelRecord& model);

struct Definition {
  /// Its nodes have the name of the one that they define.
  GraphRecord graph;
  int64_t opset = 0;
};

/// What `node`, which lies in a graph of `opset`, stands for. An input that is left out, or is a sequence,
/// has no type.
Definition definition_of(const NodeRecord& node, int64_t opset, const ModelRecord& model,
                         const OptionalValueTypes& inputs);
/// The same by a function in ONNX's text syntax.
Definition definition_from_text(const char* text, const NodeRecord& node, int64_t opset,
                                const ModelRecord& model);

}  // namespace ridgeline::importer
