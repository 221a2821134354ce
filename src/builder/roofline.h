#pragma once

#include <algorithm>
#include <map>

#include "runtime/runtime.h"
#include "tactics/work.h"

namespace ridgeline {

/// A device's ceilings, as it reaches them on one large copy and, in each precision, one large matmul. Each
/// is measured when it is first needed.
class Roofline {
 public:
  explicit Roofline(Runtime& runtime) : runtime_(runtime) {}

  /// What moving a problem's bytes takes at the ceiling, and what its arithmetic does.
  struct Floor {
    double memory_ms = 0, arithmetic_ms = 0;

    double ms() const { return std::max(memory_ms, arithmetic_ms); }
  };
  Floor floor_of(const Problem& problem);
  /// To read or write so many bytes.
  double moving_ms(double bytes);

 private:
  /// The work that the device does of `problem` in a millisecond.
  Work rate_of(const Problem& problem);

  Runtime& runtime_;
  double bytes_per_ms_ = 0;
  std::map<Precision, double> products_per_ms_;
};

}  // namespace ridgeline
