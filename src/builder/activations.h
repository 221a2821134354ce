#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include <set>
#include "runtime/execution.h"

namespace ridgeline {

/// Runs an engine a layer at a time, and shows every float activation while it is in the device's memory.
/// Nothing is kept from one sample to the next, so a statistic that merges, such as a range or a histogram,
/// takes bounded memory for any number of samples.
class ActivationStream {
 public:
  /// A value's elements on the device, without gaps and in any order. They last until the visit returns.
  struct Elements {
    const std::byte* first;
    DType type;
    int64_t count;
  };
  using Visit = std::function<void(ValueId, const Elements&)>;

  explicit ActivationStream(std::shared_ptr<const Executable> engine);

  /// Visits what layers read of the inputs and from control nodes, all that layers write, and each view that
  /// a layer or port reads if it shows only a part of its storage.
  void run(const std::vector<Tensor>& inputs, const Visit& visit);

 private:
  void show(ValueId storage, const Visit& visit);

  Execution context_;
  std::shared_ptr<std::byte> scratch_;
  int64_t scratch_bytes_ = 0;
  /// By storage, each with the copy that gathers it into `scratch_`.
  std::map<ValueId, std::vector<std::pair<ValueId, OpenProblem>>> parts_;
  /// What control nodes give.
  std::set<ValueId> given_;
};

}  // namespace ridgeline
