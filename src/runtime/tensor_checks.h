#pragma once

#include "runtime/engine.h"

// What a caller's tensors must be. Each fault is a UserError that names the port.

namespace ridgeline {

/// Returns where all the tensors lie. `outputs` may be null.
int checked_place(const Engine& engine, const Views& inputs, const Views* outputs);
/// The same for the inputs of these ports, of an engine on `gpu`.
int checked_place(const std::vector<api::Port>& ports, int gpu, const Views& inputs);

/// `role` is "input" or "output".
void check_shape(std::string_view role, const TensorView& tensor, const api::Port& port, const Shape& wanted);

}  // namespace ridgeline
