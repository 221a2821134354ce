#pragma once

#include <span>

namespace ridgeline {

/// The value that `share` of them lie below, by interpolation. There must be at least one.
double quantile(std::span<const double> values, double share);
inline double median(std::span<const double> values) { return quantile(values, 0.5); }

}  // namespace ridgeline
