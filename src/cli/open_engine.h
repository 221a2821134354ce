#pragma once

#include "cli/options.h"
#include "flexible/flexible_engine.h"

namespace ridgeline::cli {

/// An engine of either kind, ready to run.
class OpenEngine {
 public:
  explicit OpenEngine(const EngineFlags& flags);

  const DeviceInfo& device() const;
  const std::vector<DeclaredPort>& inputs() const { return inputs_; }
  const std::shared_ptr<Device>& shared_device() const { return device_; }
  const std::vector<DeclaredPort>& outputs() const { return outputs_; }
  /// As the file holds them.
  const std::vector<Plan>& plans() const { return flexible_ ? flexible_->stored().plans : fixed_plan_; }
  /// Null for a fixed engine.
  const StoredFlexible* flexible() const { return flexible_ ? &flexible_->stored() : nullptr; }
  InputShapes shapes_of(const std::vector<Tensor>& inputs) const {
    return flexible_ ? flexible_->checked_shapes(inputs) : fixed_plan_[0].shapes;
  }

  Samples samples(const std::string& folder) const { return {folder, inputs_, outputs_}; }
  /// Loads a sample, and refuses it by name unless the engine takes its shapes.
  Sample load(const Samples& samples, size_t index) const;
  /// Seeded inputs, of the engine's first plan's shapes unless `shapes` gives others. Their indices may be
  /// out of range, so the engine overlooks that from then on.
  std::vector<Tensor> random_inputs(const InputShapes& shapes) const;

  /// As FlexibleEngine's. Opening a fixed engine has compiled all of its kernels.
  bool compile_ahead(const InputShapes& shapes) { return !flexible_ || flexible_->compile_ahead(shapes); }

  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);
  /// Repeats the last `infer`, which was of `inputs`, and returns the milliseconds that each time took.
  double time(const std::vector<Tensor>& inputs, int times);
  /// Those that the last `infer` ran, with their inputs in place.
  std::vector<Context*> last_contexts();
  /// Whether the host has work to do between those.
  bool staged() const { return flexible_ && flexible_->stored().staged; }

 private:
  std::shared_ptr<Device> device_;
  std::vector<Plan> fixed_plan_;
  /// One of the two is set.
  std::optional<Context> fixed_;
  std::optional<FlexibleEngine> flexible_;
  std::vector<DeclaredPort> inputs_, outputs_;
};

}  // namespace ridgeline::cli
