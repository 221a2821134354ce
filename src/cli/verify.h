#pragma once

#include <vector>

#include "builder/builder.h"
#include "builder/risks.h"
#include "data/samples.h"
#include "flexible/flexible_file.h"

namespace ridgeline::cli {

/// What a plan gave on the samples, against their references or else the default route's outputs.
struct Verification {
  /// The worst `rel-l2` of each output, and if the plan was fitted, that on the samples held out.
  Evidence evidence;
  /// The first place where an output has a NaN or infinity that its reference lacks, or the reverse.
  struct Fault {
    size_t sample;
    std::string output;
  };
  std::optional<Fault> fault;
};
Verification verify(Builder& builder, const Plan& plan, const Samples& samples);
/// The same for an engine that runs in stages.
Verification verify(const StoredFlexible& engine, const std::shared_ptr<Device>& device,
                    const Samples& samples);

/// Warns if the plan was fitted, and its evidence rests on too few samples to tell of new data.
void warn_of_few_samples(const Plan& plan);

}  // namespace ridgeline::cli
