#pragma once

#include <memory>
#include <optional>

#include "builder/builder.h"
#include "builder/fitter.h"
#include "compiler/call.h"
#include "compiler/imported.h"
#include "data/samples.h"
#include "flexible/shape_range.h"

namespace ridgeline::compiler {

// A model, its samples and its shapes, as the options give them. Every mistake is a UserError.

std::shared_ptr<const OnnxModel> open_model(const Model& model);

/// Those of `data` or of `held`, of which exactly one must be given.
Samples samples_for(const Path& data, const std::vector<api::NamedTensors>& held,
                    const std::vector<DeclaredPort>& inputs, std::vector<DeclaredPort> outputs);
inline bool has_samples(const ModelOptions& options) {
  return !options.data.empty() || !options.samples.empty();
}
/// Nothing if the options have none.
std::optional<Samples> samples_for(const OnnxModel& onnx, const ModelOptions& options);
/// They must have the types and the fixed sizes of the graph's ports.
Samples samples_for(const Graph& graph, const ModelOptions& options);
/// What a Fitter reads. It refers to both.
Fitter::Source fitting_source(const Samples& samples, Call& call);

BuilderOptions builder_options(const ModelOptions& options);

}  // namespace ridgeline::compiler
