#include "ort/boundary.h"

#include "base/text.h"

namespace ridgeline::ort {

OrtStatus* ort_status(const std::function<void()>& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const UserError& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

void check(rl_status status) {
  if (status == RL_BAD_INPUT) throw UserError("{}", rl_last_error());
  if (status != RL_OK) throw InternalError("{}", rl_last_error());
}

std::optional<rl_type> port_type(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return RL_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return RL_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return RL_BF16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return RL_F64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return RL_I8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16: return RL_I16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return RL_I32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return RL_I64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return RL_U8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16: return RL_U16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32: return RL_U32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64: return RL_U64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return RL_BOOL;
    default: return std::nullopt;
  }
}

void say(const Ort::Logger& logger, OrtLoggingLevel level, const std::string& text) {
  if (level >= logger.GetLoggingSeverityLevel())
    logger.LogMessage(level, "ridgeline", 0, provider_name, printable(text).c_str());
}

}  // namespace ridgeline::ort
