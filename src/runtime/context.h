#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine.h"

namespace ridgeline {

/// The state of one user of an engine: an arena and the recorded launches. Several may be alive at once.
class Context {
 public:
  /// The inputs start as zeros. Throws std::bad_alloc if the device is full.
  explicit Context(std::shared_ptr<const Engine> engine);

  const Engine& engine() const { return *engine_; }

  /// Uploads the inputs, in the model's order. They stay in place for any number of runs. A type or shape
  /// that is not the port's is a UserError.
  void set_inputs(const std::vector<Tensor>& inputs);
  /// Runs `times` times over, waits, and returns the milliseconds that each time took.
  double run(int times = 1) { return replay_->run(times); }
  /// Downloads what the last run gave, in the model's order. An index that was out of range is a UserError.
  std::vector<Tensor> outputs() const;
  /// The three above in turn.
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);

  /// Names the first layer that has met an index out of range since the last call, if any has. It does not
  /// wait for runs that are under way.
  std::optional<std::string> take_fault() const;

  /// The milliseconds that each of the plan's layers takes on the current inputs: within whole runs where the
  /// device can tell, as a CPU can, and otherwise alone.
  std::vector<double> profile(int samples = 7);

  /// Memory outside the arena for some of the values that own theirs.
  using Moved = std::map<ValueId, std::byte*>;
  /// Where a value lies on the device. Its memory may serve another once its last reader has run.
  std::byte* address_of(ValueId id, const Moved& moved = {}) const;
  /// One for each step of the schedule, and then the engine's `nan_spreader` if it has one.
  std::vector<Launch> launches(const Moved& moved = {}) const;

 private:
  /// Calls `visit` with each layer's index and a launch that may be repeated, in the schedule's order and
  /// with the layer's inputs in place. `visit` must run the launch.
  void step_through(const std::function<void(size_t, const Launch&)>& visit);

  std::vector<double> profile_alone(int samples);
  int32_t* fault_of(size_t node) const;
  /// It follows all the others.
  Launch nan_spreading(const std::vector<Launch>& others, const Moved& moved) const;

  std::shared_ptr<const Engine> engine_;
  std::shared_ptr<std::byte> arena_;
  /// The first byte of the arena that lies on the schedule's boundary.
  std::byte* base_ = nullptr;
  /// A flag for each of the engine's indexers, and one in the arena for all of its quantisers.
  std::shared_ptr<int32_t[]> bad_indices_;
  int32_t* met_nan_ = nullptr;
  std::unique_ptr<Replay> replay_;
};

}  // namespace ridgeline
