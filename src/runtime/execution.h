#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/executable.h"

namespace ridgeline {

/// An arena for one executable, and its launches there. A Context runs whole calls on it. What looks at
/// single layers, as calibration does, uses it directly.
class Execution {
 public:
  /// The inputs start as zeros. Throws std::bad_alloc if the device is full.
  explicit Execution(std::shared_ptr<const Executable> executable);

  const Executable& executable() const { return *executable_; }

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

  /// As Replay's: the milliseconds of each launch within a whole run, or none.
  std::vector<double> time_each() { return replay_->time_each(); }

  /// Memory outside the arena for some of the values that own theirs.
  using Moved = std::map<ValueId, std::byte*>;
  /// Where a value lies on the device. Its memory may serve another once its last reader has run.
  std::byte* address_of(ValueId id, const Moved& moved = {}) const;
  /// One for each step of the schedule, and then the engine's `nan_spreader` if it has one.
  std::vector<Launch> launches(const Moved& moved = {}) const;

 private:
  int32_t* fault_of(size_t node) const;
  /// It follows all the others.
  Launch nan_spreading(const std::vector<Launch>& others, const Moved& moved) const;

  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<std::byte> arena_;
  /// The first byte of the arena that lies on the schedule's boundary.
  std::byte* base_ = nullptr;
  /// A flag for each of the engine's indexers, and one in the arena for all of its quantisers.
  std::shared_ptr<int32_t[]> bad_indices_;
  int32_t* met_nan_ = nullptr;
  std::unique_ptr<Replay> replay_;
};

}  // namespace ridgeline
