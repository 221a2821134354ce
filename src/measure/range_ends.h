#pragma once

#include "data/samples.h"

namespace ridgeline {

/// Inputs at the ends of the range of `graph`, which is as imported: all of its open sizes at their least,
/// and each in turn at its most. They are the largest sample, cut or repeated. An end that the model does not
/// take, or that is far too costly to run in every trial, moves towards the samples. One that is a sample's
/// shape is left out.
std::vector<std::vector<Tensor>> inputs_at_range_ends(const Graph& graph, const Samples& samples);

}  // namespace ridgeline
