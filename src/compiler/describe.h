#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "compiler/engine_writer.h"
#include "flexible/flexible_file.h"

// How several jobs describe the same things.

namespace ridgeline::compiler {

/// "row-major", "channels-last", "blocked-16" or "strided".
std::string layout_name(const Value& value);
/// "f16 1x64x56x56 channels-last"
std::string value_text(const Value& value);
/// The types of a node's inputs and outputs, on one line.
std::string signature_text(const Graph& graph, const Node& node);

/// Name, operator with its attributes, precision, ONNX nodes, and each input's and output's type and layout.
nlohmann::json layer_json(const Graph& graph, const Node& node);

/// A plan file's JSON with `route` as text and every knob in `knobs`, and without `layers`.
nlohmann::json summary_json(const Plan& plan);
/// The range, the shapes that have a plan and those that were checked, and what runs on the host.
nlohmann::json flexible_json(const Flexibility& engine);
}  // namespace ridgeline::compiler
