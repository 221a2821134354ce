#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/guard.h"
#include "runtime/plan.h"
#include "runtime/repertoire.h"
#include "runtime/runtime.h"
#include "runtime/segments.h"
#include "runtime/watches.h"

namespace ridgeline {

/// A plan made ready on a device: kernels compiled, weights in place, memory planned. It is immutable, and
/// any number of executions may share it.
class Executable {
 public:
  struct Layer {
    /// An index into the graph's nodes.
    size_t node = 0;
    std::shared_ptr<const Kernel> kernel;
    /// For each input, its weight if it is a constant.
    std::vector<Weight> weights;
    /// If its sizes are open, its place in `open_layers`. `kernel` is then for the typical ones.
    std::optional<size_t> open;
  };
  /// What the layers share that have one problem, whatever the symbols' values.
  struct OpenLayer {
    OpenProblem problem;
    std::shared_ptr<const Repertoire> repertoire;
  };
  /// Device memory in bytes, for the typical sizes. The arena, which holds the ports and workspaces too, is
  /// needed for each context.
  struct Memory {
    int64_t weights = 0;
    int64_t arena = 0;

    int64_t total() const { return weights + arena; }
  };

  /// `graph` is the lowered graph that `plan` was made for. A tactic that cannot be had here is chosen again
  /// by heuristic, with a warning. Throws std::bad_alloc if the device is full. It has a range guard if it is
  /// given `wide_graph`, and the plan has bounds.
  Executable(std::shared_ptr<Runtime> runtime, Graph graph, Plan plan, Guard::WideGraph wide_graph = {});
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  Runtime& runtime() const { return *runtime_; }
  const std::shared_ptr<Runtime>& shared_runtime() const { return runtime_; }
  const Graph& graph() const { return graph_; }
  /// With the tactics that really run.
  const Plan& plan() const { return plan_; }
  /// In the order of the plan's layers.
  const std::vector<Layer>& layers() const { return layers_; }
  const Schedule& schedule() const { return schedule_; }
  const Program& program() const { return program_; }
  const std::vector<OpenLayer>& open_layers() const { return open_layers_; }
  const Watches& watches() const { return watches_; }
  /// Null if it has none.
  const Guard* guard() const { return guard_.get(); }
  /// What a layer computes at these values of the symbols, and how. Where it has no work, the plan's.
  std::pair<Problem, Tactic> layer_at(size_t layer, std::span<const int64_t> symbols) const;
  /// For the tainted outputs, at these values of the symbols. Null if there are none.
  std::shared_ptr<const Kernel> nan_spreader(std::span<const int64_t> symbols) const;
  /// The row-major elements of a constant that is the storage of a view, or that a control node passes on.
  const Weight& viewed_constant(ValueId id) const { return viewed_constants_.at(id); }

  Memory memory() const;
  /// How many kernels one run starts.
  int64_t launch_count() const;

 private:
  void compile_kernels();
  void prepare_open_layers();
  void load_weights();

  std::shared_ptr<Runtime> runtime_;
  Graph graph_;
  Plan plan_;
  std::vector<Layer> layers_;
  std::map<ValueId, Weight> viewed_constants_;
  Schedule schedule_;
  Program program_;
  std::vector<OpenLayer> open_layers_;
  Watches watches_;
  /// It keeps that kernel's code loaded.
  std::shared_ptr<const Kernel> nan_spreader_;
  std::unique_ptr<const Guard> guard_;
};

/// The layers of a lowered graph, with no tactics. An executable leaves those to the heuristic.
std::vector<Plan::Layer> unchosen_layers(const Graph& graph);

}  // namespace ridgeline
