#pragma once

#include "runtime/device_extremes.h"
#include "runtime/guard.h"

namespace ridgeline {

/// Checks one call at a time against a guard's bounds. It takes two steps, so that a GPU can be given the
/// call's work before the host waits for the verdict.
class Lookout {
 public:
  /// An item of an input that lies outside its bounds.
  struct Breach {
    const InputBounds* bounds;
    Extremes extremes;

    std::string text() const;
  };

  /// It refers to `guard`.
  Lookout(const Guard& guard, Device& device) : guard_(guard), device_(device) {}

  /// For inputs on a GPU, queues the search for their extremes.
  void start(const Views& inputs, Stream stream);
  /// Waits for that search, and for nothing that was queued after it. Unless it is to be `sure`, it may
  /// report an item as too small whose larger elements it has passed over.
  std::optional<Breach> finish(const Views& inputs, bool sure);

 private:
  std::optional<Breach> breach_of(const InputBounds& bounds) const;

  const Guard& guard_;
  Device& device_;
  /// For each watched input, once one has been on a GPU.
  std::vector<std::unique_ptr<DeviceExtremes>> on_device_;
  std::unique_ptr<Event> searched_;
  std::vector<Extremes> items_;
};

}  // namespace ridgeline
