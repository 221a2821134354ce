#pragma once

#include "tactics/problem.h"

namespace ridgeline {

/// What a problem takes by its definition, whichever algorithm computes it.
struct Work {
  /// Of reading each input once, and writing each output.
  double bytes = 0;
  /// The multiply-adds of convolutions, matmuls and attention. Padding and masked keys count.
  double products = 0;
};

Work work_of(const Problem& problem);

}  // namespace ridgeline
