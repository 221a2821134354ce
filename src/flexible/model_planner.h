#pragma once

#include <list>

#include "builder/builder.h"
#include "flexible/flexible_file.h"
#include "runtime/planner.h"

namespace ridgeline {

/// Runs a model that has no one graph: one whose ranks, axes or sequences depend on its inputs, or that has a
/// node which takes only fixed sizes.
///
/// What it has not met before is imported, lowered and planned by heuristic, under the route of the nearest
/// stored plan. Plans share their weights. One thread at a time uses it.
class ModelPlanner final : public Planner {
 public:
  /// The runtime's device has passed `check_plan_on_device`.
  ModelPlanner(StoredFlexible stored, std::shared_ptr<Runtime> runtime)
      : stored_(std::move(stored)), runtime_(std::move(runtime)) {}

  const StoredFlexible& stored() const { return stored_; }
  const std::shared_ptr<Runtime>& runtime() const override { return runtime_; }
  std::vector<api::Port> inputs() const override;
  std::vector<api::Port> outputs() const override;
  const std::vector<Plan>& plans() const override { return stored_.plans; }

  std::shared_ptr<const Executable> executable_for(const InputShapes& given) override;
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs, uint64_t seed) override;
  std::vector<Execution*> last_stages() const override;

  /// Compiles the kernels that these shapes of the range would wait for, and loads no weights. It is false if
  /// the model has no one graph for them.
  bool compile_ahead(const InputShapes& shapes);
  /// A UserError if the inputs have the wrong types, lie outside the range or disagree on a symbol.
  InputShapes checked_shapes(const std::vector<Tensor>& inputs) const;

 private:
  struct Compiled;
  struct Step {
    std::shared_ptr<Compiled> compiled;
    /// A hash of what the stage found, on which the next one depends.
    Hash decision;
  };
  /// The stages of one run. Two that have the same shapes share their steps up to the first different
  /// decision.
  struct Trace {
    InputShapes shapes;
    std::vector<Step> steps;
  };
  class Run;

  void plan_rest(Run& run);
  std::shared_ptr<Compiled> compile(Stage stage, const InputShapes& shapes);
  /// The stored plan for `shapes`, or else a new one under the route of the `near` one.
  Plan plan_near(Builder& builder, const Plan& near, const InputShapes& shapes) const;
  std::shared_ptr<const Executable> plan_engine(Graph graph, const InputShapes& shapes);
  void remember(Trace trace);
  void trim();

  StoredFlexible stored_;
  std::shared_ptr<Runtime> runtime_;
  /// The one used last comes first.
  std::list<Trace> traces_;
  /// Those that `executable_for` gave, likewise.
  std::list<std::pair<InputShapes, std::shared_ptr<const Executable>>> engines_;
  bool warned_ = false;
};

/// `result`, with all of `route` but what times tactics or fixes them, which holds only for the shapes that
/// it was chosen on.
Route for_any_shape(const Route& route, Route result = {});

}  // namespace ridgeline
