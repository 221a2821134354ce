#pragma once

#include <functional>
#include <map>

#include "base/error.h"
#include "ir/graph.h"

// A graph has concrete shapes and no branches. A model whose shapes or branches depend on the values of its
// inputs is therefore run in stages: each computes what the import needs to know in order to go on.

namespace ridgeline {

/// Thrown where one graph is asked of such a model.
class DependsOnValues : public UserError {
 public:
  using UserError::UserError;
};

/// An operator that the IR cannot spell, because the values of its inputs decide the sizes of its outputs.
using HostFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Tensors pass from stage to stage in a table. The model's inputs have its first places.
struct Stage {
  using Place = ValueId;

  /// It has no outputs if all that is `read` is there already.
  Graph graph;
  /// Of the graph's ports.
  std::vector<Place> inputs, outputs;
  /// What the host then reads: in the last stage, the model's outputs.
  std::vector<Place> read;
  /// Those of `read` that no stage computes.
  std::map<Place, Tensor> constants;
  /// If set, it is applied to `read`. Its results take the places from `first_result` on, and their shapes
  /// decide the next stage. Otherwise the values of `read` decide it.
  HostFunction host;
  Place first_result = 0;
  /// The ONNX node that asked, or "" in the last stage.
  std::string node;
};

/// Runs a stage, and gives the results of its `host`, or else what it reads.
using StageRunner = std::function<std::vector<Tensor>(Stage)>;

}  // namespace ridgeline
