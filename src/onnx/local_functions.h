#pragma once

namespace onnx {
class ModelProto;
}

namespace ridgeline::importer {

/// Replaces each call of one of the model's own functions by its nodes. A model that would pass the limit on
/// nodes is refused before it grows.
void inline_local_functions(onnx::ModelProto& model);

}  // namespace ridgeline::importer
