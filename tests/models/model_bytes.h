#pragma once

#include <cstdint>
#include <string>

namespace ridgeline::testing {

/// The bytes of a model whose graph, and any functions after it, are in ONNX's text form.
std::string model_bytes(const std::string& text, int64_t opset = 17);

}  // namespace ridgeline::testing
