#pragma once

#include <onnx/onnx_pb.h>

#include "onnx/records.h"

namespace ridgeline::importer {

/// Gives the elements of a tensor, which it may take out of the proto. The text names it in errors.
using TensorSource = std::function<Tensor(onnx::TensorProto&, std::string_view)>;

/// For a model that is in ModelParts' form. It refers to `weights`.
TensorSource parts_source(const std::vector<Tensor>& weights);

bool is_default_domain(std::string_view domain);
/// As in NodeRecord.
std::string type_of(const onnx::NodeProto& node);

GraphRecord take_graph(onnx::GraphProto& proto, const TensorSource& source);

}  // namespace ridgeline::importer
