#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>

#include "ridgeline/tensor.h"

// Between DLPack and Ridgeline's tensors. No element is copied.

namespace ridgeline::api::python {

namespace nb = nanobind;

/// Keeps a view's elements alive.
using Held = nb::ndarray<nb::ro>;

/// `role` and `name` are for errors. An input that is not contiguous is copied by its own library.
TensorView view_of(nb::handle object, std::string_view role, const std::string& name,
                   std::vector<Held>& held);

/// What a tensor becomes in Python.
enum class Form : uint8_t { numpy, capsule, exporter };
nb::object object_of(Tensor tensor, Form form);

/// From a name that `type_name` gives.
Type type_named(const std::string& name);

void bind_operators(nb::module_& module);

}  // namespace ridgeline::api::python
