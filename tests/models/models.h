#pragma once

#include <string>

#include "onnx/import.h"

namespace ridgeline::testing {

/// The bytes of a model whose graph, and any functions after it, are in ONNX's text form.
std::string model_bytes(const std::string& text, int64_t opset = 17);
OnnxModel open_bytes(const std::string& bytes);
OnnxModel open_text(const std::string& text, int64_t opset = 17);

}  // namespace ridgeline::testing
