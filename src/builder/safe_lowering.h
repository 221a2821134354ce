#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "builder/builder.h"

namespace ridgeline {

/// Whether the route asks for FP16 anywhere: the one precision whose range is narrower than FP32's.
bool has_narrow_range(const Route& route);

/// The route's fusions alone. It stores the values that `route` does, at the model's own precision.
Route fusions_of(const Route& route);

/// Gives the inputs of sample 0, 1 and so on, and nothing after the last.
using SampleSource = std::function<std::optional<std::vector<Tensor>>(size_t index)>;

/// Runs the samples once by the route `fusions`, and returns what FP16 would break on them, for
/// `Builder::plan`. The answer names ONNX nodes, so it serves other routes too.
std::vector<KeptWide> fragile_nodes(Builder& builder, const Route& fusions, const SampleSource& samples);

}  // namespace ridgeline
