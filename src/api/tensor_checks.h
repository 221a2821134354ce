#pragma once

#include "api/engine_state.h"

// What a caller's tensors must be. Each fault is a UserError that names the port.

namespace ridgeline::api {

/// Returns where all the tensors lie. `outputs` may be null.
int checked_place(const Engine::State& engine, const std::vector<TensorView>& inputs,
                  const std::vector<TensorView>* outputs);

/// `role` is "input" or "output".
void check_shape(std::string_view role, const TensorView& tensor, const Port& port, const Shape& wanted);

}  // namespace ridgeline::api
