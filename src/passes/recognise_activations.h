#pragma once

#include "passes/target.h"

namespace ridgeline::passes {

/// Turns spelled-out GELU, SiLU, hard-sigmoid and hard-swish into one function each, which a convolution or
/// matmul can then end with, and applies the `gelu` knob.
///
/// Each is x times a gate of x, and exporters bracket and order that in many ways. So the arithmetic is
/// multiplied out into a polynomial, whose coefficients are compared.
void recognise_activations(Graph& graph, const Target& target);

}  // namespace ridgeline::passes
