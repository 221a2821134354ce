#pragma once

#include <optional>

#include "compiler/model_inputs.h"
#include "tuner/run.h"

namespace ridgeline::compiler {

// What follows from the options of `tune`. Every mistake is a UserError.

/// How many samples `tune` makes up when it is given none, and from which seed.
constexpr size_t random_sample_count = 4;
constexpr uint64_t random_sample_seed = 0;

/// In bytes: a size, or "inf".
double parse_max_memory(const std::string& text);

inline double budget_of(const TuneOptions& options) { return options.budget_seconds.value_or(120); }
inline double margin_of(const TuneOptions& options) { return options.margin.value_or(default_margin); }
Closeness closeness_of(const TuneOptions& options);
Search search_of(const TuneOptions& options);
/// Those that --device lists, which are of one kind. Without it, one that is "".
std::vector<std::string> devices_of(const TuneOptions& options);
Gate gate_of(const TuneOptions& options, const OnnxModel& onnx);
/// Nothing without --routes or --routes-file.
std::optional<Expression> expression_of(const TuneOptions& options);
/// The routes that may be tried. `device` may be null if there is an expression.
Expression space_of(const TuneOptions& options, const std::optional<Expression>& expression,
                    const DeviceInfo* device);

/// Refuses a glob that matches no node, and a value that its knob lacks.
void check_space(const Graph& graph, const Expression& space);
/// A tactic that does not fit a layer costs only its trial, but one of no provider is a slip of the keyboard.
void check_providers(const Expression& space, const std::vector<std::string>& providers);

/// The model as the tuner itself holds it: to check the options against, and to write the engine from.
struct Subject {
  Graph graph;
  Hash model;
  Samples samples;
  /// What the engine is to take.
  ShapeRange range;
};
/// Samples that cannot judge `gate` are a UserError.
Subject subject_of(const TuneOptions& options, const OnnxModel& onnx, const Gate& gate);

/// As a Run has them.
std::map<std::string, std::string> conditions_of(const TuneOptions& options, const Subject& subject,
                                                 const Gate& gate, const DeviceInfo& device);

}  // namespace ridgeline::compiler
