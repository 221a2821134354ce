#pragma once

#include <nanobind/nanobind.h>

namespace ridgeline::api::python {

/// Adds `answer`, which runs a job of the compiler, and `Stop`.
void bind_jobs(nanobind::module_& module);

}  // namespace ridgeline::api::python
