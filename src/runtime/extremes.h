#pragma once

#include <algorithm>
#include <vector>

#include "runtime/views.h"

namespace ridgeline {

/// The least and the largest of some numbers and 0. It overlooks NaN.
struct Extremes {
  double low = 0, high = 0;

  double peak() const { return std::max(-low, high); }
  void merge(const Extremes& other) { low = std::min(low, other.low), high = std::max(high, other.high); }
};

/// How many *items* a tensor has, such as the images of a batch. They are the entries of its first axis,
/// unless those are too small to have a typical size.
int64_t item_count(const Shape& shape);

/// Those of each item of a tensor on the host. It reads about `most_bytes` at most, evenly spread, and may
/// then skip items. `found` keeps its memory.
void find_extremes(const TensorView& tensor, std::vector<Extremes>& found, int64_t most_bytes = INT64_MAX);

}  // namespace ridgeline
