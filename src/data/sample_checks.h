#pragma once

#include "data/samples.h"

namespace ridgeline {

/// For samples by which the precision of `graph`, as imported, is to be judged. One whose inputs are all
/// empty is a UserError, and so is NaN in an input unless the model tests for NaN. A sample in which no input
/// varies, and NaN in a reference output, get a warning. Each names the file and the tensor.
void check_fit_to_judge(const Samples& samples, const Graph& graph);

}  // namespace ridgeline
