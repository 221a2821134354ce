#pragma once

#include "compiler/call.h"
#include "measure/judge.h"

namespace ridgeline::compiler {

/// The worst `rel-l2` of each of the engine's outputs on the judge's samples, and if its plan was fitted,
/// that on the samples held out. A NaN or infinity that only one side has is a UserError. If the plan has
/// scales, only a `twin` whose scales left those samples out can tell of them.
Evidence evidence_for(const std::shared_ptr<Engine>& engine, Judge judge, Call& call,
                      const std::shared_ptr<Engine>& twin = nullptr);

/// Warns if the plan was fitted, and its evidence rests on too few samples to tell of new data.
void warn_of_few_samples(const Plan& plan);

}  // namespace ridgeline::compiler
