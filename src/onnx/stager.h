#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "onnx/stage.h"

namespace ridgeline::importer {

/// Cuts stages from a graph while it is being written. A value's id is its place.
///
/// A stage holds only the nodes that are needed now, and keeps those of their values that may be read again.
/// One that was not kept is computed afresh, so that guess decides only the speed.
class Stager {
 public:
  /// `graph` has its inputs. `named` lists the values that nodes yet to be converted can reach.
  Stager(Graph& graph, StageRunner runner, std::function<std::vector<ValueId>()> named);

  /// Whether it has a runner.
  bool can_run() const { return static_cast<bool>(runner_); }

  /// The elements of `id`, on which the later stages then depend. `also` are computed in the same stage.
  Tensor reveal(ValueId id, const std::vector<ValueId>& also, const std::string& node);
  /// A constant in place of a value that was revealed.
  ValueId resolved(ValueId id) const;
  /// Runs the last stage.
  void finish(const std::vector<ValueId>& outputs);

 private:
  bool needs_computing(ValueId id) const;
  /// The nodes that `wanted` need, in order.
  std::set<size_t> nodes_for(std::vector<ValueId> wanted);
  Stage cut(const std::vector<ValueId>& read, const std::vector<ValueId>& also, const std::string& node);

  Graph& graph_;
  StageRunner runner_;
  std::function<std::vector<ValueId>()> named_;
  size_t stages_ = 0;
  /// How many of the graph's nodes are in `writers_`.
  size_t seen_ = 0;
  std::unordered_map<ValueId, size_t> writers_;
  /// The nodes that no stage has run.
  std::set<size_t> waiting_;
  /// The values that are in the table.
  std::unordered_set<ValueId> placed_;
  std::unordered_map<ValueId, ValueId> revealed_;
};

}  // namespace ridgeline::importer
