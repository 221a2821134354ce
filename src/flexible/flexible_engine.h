#pragma once

#include <list>

#include "builder/builder.h"
#include "flexible/flexible_file.h"

namespace ridgeline {

/// Runs a model on any shapes within a range, and on any values where those decide its shapes or branches.
///
/// What it has not met before is imported, lowered and planned by heuristic, under the route of the nearest
/// stored plan. Plans share their weights. One thread at a time uses it.
class FlexibleEngine {
 public:
  /// The plans that were used last are kept, within both of these.
  static constexpr size_t most_cached = 16;
  static constexpr int64_t most_cached_bytes = int64_t{1} << 30;

  /// Drops the end of a list that is past those, and shows each to `dropping` first. The first always stays.
  template <class T>
  static void keep_within_bounds(std::list<T>& kept, const auto& bytes_of, const auto& dropping) {
    int64_t bytes = 0;
    size_t count = 0;
    std::erase_if(kept, [&](const T& one) {
      bytes += bytes_of(one);
      ++count;
      const bool drops = count > 1 && (count > most_cached || bytes > most_cached_bytes);
      if (drops) dropping(one);
      return drops;
    });
  }
  template <class T>
  static void keep_within_bounds(std::list<T>& kept, const auto& bytes_of) {
    keep_within_bounds(kept, bytes_of, [](const T& /*one*/) {});
  }

  /// The runtime's device has passed `check_plan_on_device`.
  FlexibleEngine(StoredFlexible stored, std::shared_ptr<Runtime> runtime)
      : stored_(std::move(stored)), runtime_(std::move(runtime)) {}
  FlexibleEngine(StoredFlexible stored, std::shared_ptr<Device> device, int threads = 0)
      : FlexibleEngine(std::move(stored), std::make_shared<Runtime>(std::move(device), threads)) {}

  const StoredFlexible& stored() const { return stored_; }
  Runtime& runtime() const { return *runtime_; }
  const DeviceInfo& device() const { return runtime_->device().info(); }

  /// Does now what the first call would wait for whatever its shape: it reads the heuristic's database, and
  /// loads the first stored plan with its weights and libraries.
  void prepare();
  /// Compiles the kernels that these shapes of the range would wait for, and loads no weights. It is false if
  /// the model has no one graph for them.
  bool compile_ahead(const InputShapes& shapes);

  /// A UserError if the inputs have the wrong types, lie outside the range or disagree on a symbol.
  InputShapes checked_shapes(const std::vector<Tensor>& inputs) const;
  /// It stays usable after a failure.
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);
  /// Those that the last `infer` ran, in order and with their inputs in place.
  std::vector<Context*> last_contexts() const;

  /// For a caller that makes its own contexts. It is null if only `infer` can run these shapes, since the
  /// work depends on the inputs' values. Shapes that `checked_shapes` would refuse are a UserError.
  std::shared_ptr<const Engine> engine_for(const InputShapes& given);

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
  std::shared_ptr<const Engine> plan_engine(Graph graph, const InputShapes& shapes);
  void remember(Trace trace);
  void trim();

  StoredFlexible stored_;
  std::shared_ptr<Runtime> runtime_;
  /// The one used last comes first.
  std::list<Trace> traces_;
  /// Those that `engine_for` gave, likewise.
  std::list<std::pair<InputShapes, std::shared_ptr<const Engine>>> engines_;
  bool warned_ = false;
};

/// `check_plan_on_device` for all but the first plan, and then `warn_of_host_nodes`.
void check_other_plans(const StoredFlexible& engine, const DeviceInfo& device, std::string_view origin);

/// The stored plan whose route serves `shapes`.
const Plan& nearest_plan(const std::vector<Plan>& plans, const InputShapes& shapes);

/// Warns of each node that would leave `device` for the host.
void warn_of_host_nodes(const StoredFlexible& engine, const DeviceInfo& device);

}  // namespace ridgeline
