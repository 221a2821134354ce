#pragma once

#include "tensors.h"

namespace ridgeline::api::python {

void bind_state(nb::module_& module);

}  // namespace ridgeline::api::python
