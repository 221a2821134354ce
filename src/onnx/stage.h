#pragma once

#include <functional>
#include <map>

#include "base/error.h"
#include "ir/graph.h"

// A graph's sizes may depend on values, but its ranks, axes and sequences may not. A model in which they do
// is run in stages: each computes what the import needs to know in order to go on.

namespace ridgeline {

/// Thrown where one graph is asked of such a model.
class DependsOnValues : public UserError {
 public:
  using UserError::UserError;
};

/// Tensors pass from stage to stage in a table. The model's inputs have its first places.
struct Stage {
  using Place = ValueId;

  /// It has no outputs if all that is `read` is there already.
  Graph graph;
  /// Of the graph's ports.
  std::vector<Place> inputs, outputs;
  /// What the host then reads: what decides the next stage, or the model's outputs.
  std::vector<Place> read;
  /// Those of `read` that no stage computes.
  std::map<Place, Tensor> constants;
  /// The ONNX node that asked, or "" in the last stage.
  std::string node;
};

/// Runs a stage, and gives what it reads.
using StageRunner = std::function<std::vector<Tensor>(Stage)>;

}  // namespace ridgeline
