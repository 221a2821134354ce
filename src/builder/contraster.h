#pragma once

#include "builder/roofline.h"
#include "measure/contrast.h"
#include "runtime/execution.h"

namespace ridgeline {

/// Sets other engines of a model against one, layer by layer.
class Contraster {
 public:
  /// It refers to `roofline`. `tick` is called between steps, as a sign of life.
  Contraster(std::shared_ptr<const Executable> base, std::vector<Tensor> inputs, Roofline& roofline,
             std::function<void()> tick);

  /// Nothing if it has the same layers and adds no streams, or changes one that does not run. Where the stake
  /// is too small for any gain to show, it is not run, and its stake is given as 0.
  std::optional<Contrast> with(std::shared_ptr<const Executable> other);

 private:
  Execution base_;
  std::vector<Tensor> inputs_;
  Roofline& roofline_;
  std::function<void()> tick_;
  std::vector<double> base_ms_;
};

}  // namespace ridgeline
