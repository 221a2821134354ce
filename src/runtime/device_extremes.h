#pragma once

#include "runtime/extremes.h"
#include "runtime/runner.h"

namespace ridgeline {

/// Finds the extremes of a tensor's items where it lies on a device, by that device's reductions. One thread
/// at a time uses it.
class DeviceExtremes {
 public:
  /// What serves the tensors of one port. The caller holds the runtime's mutex.
  static std::shared_ptr<const Executable> executable_for(const std::shared_ptr<Runtime>& runtime,
                                                          const ValueType& port);

  explicit DeviceExtremes(std::shared_ptr<const Executable> executable) : runner_(std::move(executable)) {}

  /// It does not wait.
  void queue(const TensorView& tensor, Stream stream);
  /// Once what was queued has finished.
  void read(std::vector<Extremes>& found) const;

 private:
  Runner runner_;
  Views input_{1}, outputs_{2};
  /// For both outputs. The host can read it.
  std::shared_ptr<std::byte> memory_;
  int64_t room_ = 0;
};

}  // namespace ridgeline
