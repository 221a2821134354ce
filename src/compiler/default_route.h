#pragma once

#include "compiler/engines.h"

namespace ridgeline::compiler {

/// The model that `plan` was made from: at `given`, or if that is "", where the study beside `engine` says,
/// or among the .onnx files beside `engine` or in `data`. Null if it is at none of these. Another model at
/// `given` is a UserError.
std::shared_ptr<const OnnxModel> find_model(const Plan& plan, const std::string& given,
                                            const std::filesystem::path& engine,
                                            const std::filesystem::path& data);

/// The engine's model under the default route, on the same device and for the same shapes. It is the
/// reference for the outputs that a sample lacks.
std::shared_ptr<Engine> default_route_of(const Engine& engine, const std::shared_ptr<const OnnxModel>& model);

/// The same under another route, on the device of `runtime`.
std::shared_ptr<Engine> engine_by_route(const Engine& engine, const std::shared_ptr<const OnnxModel>& model,
                                        const Route& route, const std::shared_ptr<Runtime>& runtime);

}  // namespace ridgeline::compiler
