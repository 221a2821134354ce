#pragma once

#include "onnx/composer.h"
#include "onnx/records.h"

namespace ridgeline::importer {

/// It comes before the Composer that refers to it.
struct LoneSizes {
  Lessons lessons;
  OpenSizes open;

  explicit LoneSizes(Graph& graph) : open(graph, lessons) {}
};

/// Writes the IR for a node that belongs to no model.
class LoneNode : LoneSizes, public Composer {
 public:
  LoneNode(Graph& graph, const std::string& name)
      : LoneSizes(graph), Composer(graph, open, name), name_(name) {}

  /// Emits a supported ONNX operator, as opset 23 defines it, and gives its first `outputs`.
  std::vector<ValueId> call(const std::string& type, const std::vector<ValueId>& inputs,
                            const Attributes& attributes, size_t outputs);

 private:
  std::string name_;
};

}  // namespace ridgeline::importer
