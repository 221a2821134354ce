#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "ridgeline/c.h"

// Where ONNX Runtime's C interface meets Ridgeline's.

namespace ridgeline::ort {

inline constexpr const char* provider_name = "RidgelineExecutionProvider";

/// Calls `work`, and turns whatever it throws into a status. Null is success.
OrtStatus* ort_status(const std::function<void()>& work) noexcept;

/// Throws the failure: bad input as a UserError, and all else as an InternalError.
void check(rl_status status);

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

/// What `create` makes of `arguments`, and gives through one more.
template <class Object, class... Arguments>
Owned<Object> made(auto create, void (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(create(arguments..., &object));
  return {object, destroy};
}

/// Nothing for a type that no engine's port has.
std::optional<rl_type> port_type(ONNXTensorElementDataType type);

/// Writes a line of the session's log.
void say(const Ort::Logger& logger, OrtLoggingLevel level, const std::string& text);

}  // namespace ridgeline::ort
