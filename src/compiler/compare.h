#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"
#include "runtime/plan.h"

namespace ridgeline::compiler {

/// Where an engine's error arises. Each error is that of the worst sample, and is `rel-l2` unless it says so.
struct ErrorTrace {
  struct Row {
    std::string tensor;
    /// The type in which the engine holds it, the layer that writes it, and that layer's ONNX nodes.
    DType type = DType::f32;
    Plan::Layer layer;
    std::vector<std::string> nodes;
    double error = 0, largest_difference = 0;
    /// What is left if every tensor before it is replaced by the reference's.
    double own_error = 0;
    bool stands_out = false;
  };

  std::string engine, reference;
  size_t samples = 0;
  bool same_weights = true;
  /// In the order in which the engine computes them.
  std::vector<Row> rows;
  /// Against the outputs that the samples hold.
  std::vector<std::pair<std::string, double>> outputs;

  /// The first that stands out, or null.
  const Row* first() const;
  nlohmann::json json() const;
};

/// `model` may have other weights than the engine. Tensors are matched by name.
ErrorTrace compare(const Path& engine, const Model& model, const CompareOptions& options);

}  // namespace ridgeline::compiler
