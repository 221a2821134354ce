#pragma once

#include <vector>

#include "builder/builder.h"
#include "data/samples.h"

namespace ridgeline::cli {

/// Whether the route sets a knob that changes results by more than the order of rounding.
bool changes_numerics(const Route& route);

/// What a plan gave on the samples, against their references or else the default route's outputs.
struct Verification {
  /// The worst `rel-l2` of each output.
  Evidence evidence;
  /// Where an output has a NaN or infinity that its reference lacks, or the reverse.
  struct Fault {
    size_t sample;
    std::string output;
  };
  std::vector<Fault> faults;
};
Verification verify(Builder& builder, const Plan& plan, const Samples& samples);

}  // namespace ridgeline::cli
