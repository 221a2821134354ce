#pragma once

#include "runtime/runner.h"

namespace ridgeline {

/// An executable with inputs that stay on its device, for what looks at single layers, as calibration does.
/// Whole calls go through a Context. Runs with one seed draw the same random numbers.
class Execution {
 public:
  /// Throws std::bad_alloc if the device is full.
  explicit Execution(std::shared_ptr<const Executable> executable)
      : runner_(std::make_unique<Runner>(std::move(executable))) {}

  const Executable& executable() const { return runner_->executable(); }
  /// Where the values lie, for a stepper.
  const Runner& runner() const { return *runner_; }

  /// Uploads the inputs, in the model's order. They stay in place for any number of runs. A type or shape
  /// that the executable does not take is a UserError.
  void set_inputs(const std::vector<Tensor>& inputs);
  /// It is 0 at first.
  void seed(uint64_t seed) { seed_ = seed; }
  /// Runs once, and waits.
  void run(const Runner::Stepper& stepper = {});
  /// The same a layer at a time. Each is shown `before` it runs, with its inputs in place, and `after`.
  using Visit = std::function<void(size_t layer, const Launch& launch)>;
  void step_through(const Visit& before, const Visit& after = {});
  /// Downloads or replaces a value that is in place, whatever its layout.
  Tensor read(ValueId id) const;
  void write(ValueId id, const Tensor& tensor) const;
  /// Downloads what the last run gave, in the model's order. An index that was out of range is a UserError.
  std::vector<Tensor> outputs() const;
  /// `set_inputs`, `run` and `outputs` in turn.
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);

 private:
  std::unique_ptr<Runner> runner_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  Views inputs_;
  uint64_t seed_ = 0;
};

}  // namespace ridgeline
