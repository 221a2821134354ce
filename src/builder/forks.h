#pragma once

#include <functional>

#include "measure/contrast.h"
#include "runtime/execution.h"

namespace ridgeline {

/// Finds where independent branches gain by running side by side. `base` has one stream and its `inputs` in
/// place, and `spread` is the same engine on several. A layer's own time does not show what it overlaps, so
/// each kind of fork is tried alone, in whole runs. `tick` is called between steps.
Contrast contrast_forks(Execution& base, std::shared_ptr<const Executable> spread,
                        const std::vector<Tensor>& inputs, const std::function<void()>& tick);

}  // namespace ridgeline
