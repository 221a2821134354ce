#pragma once

#include "compiler/options.h"
#include "data/samples.h"
#include "flexible/shape_range.h"
#include "runtime/plan.h"

namespace ridgeline::compiler {

/// A model for the shapes that its engine is to take. A size is open unless the model or `--shape` fixes it.
struct Imported {
  ShapeRange range;
  /// Those for which tactics are chosen first.
  InputShapes shapes;
  /// For the whole range if the model has one such graph, and else for `shapes` alone. Nothing if it runs in
  /// stages.
  std::optional<Graph> graph;
  /// Why it has no graph for the whole range, or "".
  std::string obstacle;

  /// The graph, for a job that needs one.
  const Graph& only_graph() const;
};

/// The typical shapes are the options', else those of a sample of middling size, else the range's largest.
/// Where the options give no range and the model has no graph for one, samples of one shape fix the sizes.
Imported import_model(const OnnxModel& onnx, const ModelOptions& options,
                      const std::optional<Samples>& samples);

/// What an engine that is built from `plan` takes: the plan's own shapes, unless bounds are given.
ShapeRange range_for(const OnnxModel& onnx, const Plan& plan, const InputShapes& least,
                     const InputShapes& most);
/// The graph that `plan` was made for.
Graph imported_for(const OnnxModel& onnx, const Plan& plan);

}  // namespace ridgeline::compiler
