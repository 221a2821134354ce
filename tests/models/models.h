#pragma once

#include <string>

#include "models/model_bytes.h"
#include "onnx/import.h"

namespace ridgeline::testing {

OnnxModel open_bytes(const std::string& bytes);
OnnxModel open_text(const std::string& text, int64_t opset = 17);

}  // namespace ridgeline::testing
