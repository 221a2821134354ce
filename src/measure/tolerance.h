#pragma once

#include <string>
#include <vector>

#include "measure/metric.h"

namespace ridgeline {

/// The most that one output may lose under one metric.
struct Tolerance {
  /// The output's place among the model's, and its name.
  size_t output = 0;
  std::string name;
  Metric metric = Metric::rel_l2;
  double limit = 0;

  /// Where its loss lies in a list that has `metric_count` for each output. A `custom` one is in none.
  size_t place() const {
    return metric == Metric::custom ? SIZE_MAX : output * metric_count + static_cast<size_t>(metric);
  }

  bool operator==(const Tolerance&) const = default;
};

/// Reads the values of `--tolerance`: `OUTPUT:METRIC=X`, `OUTPUT=X` (under `metric`), and for the outputs
/// that those do not name, `METRIC=X` or `X`. The result is in the outputs' order. An output that is left
/// without a tolerance is a UserError, as is any other mistake. A `custom` one is given to every output.
std::vector<Tolerance> parse_tolerances(const std::vector<std::string>& texts, Metric metric,
                                        const std::vector<std::string>& outputs);

/// The UserError for a tolerance of `accuracy` on an output that no sample labels.
[[noreturn]] void fail_unlabelled(const Tolerance& tolerance);

/// Why `loss` breaks the tolerance, if that is because of a LossMeter's `shape_difference`. Else empty.
std::string shape_reason(const Tolerance& tolerance, double loss, const std::string& shape_difference);

}  // namespace ridgeline
