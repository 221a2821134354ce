#pragma once

#include "compiler/call.h"
#include "measure/judge.h"
#include "measure/tolerance.h"

namespace ridgeline::compiler {

/// The worst `rel-l2` of each of the engine's outputs on the judge's samples, and if its plan was fitted,
/// that on the samples held out. A NaN or infinity that only one side has is a UserError. If the plan has
/// scales, only a `twin` whose scales left those samples out can tell of them.
Evidence evidence_for(const std::shared_ptr<Engine>& engine, Judge judge, Call& call,
                      const std::shared_ptr<Engine>& twin = nullptr);

/// Warns if the plan was fitted, and its evidence rests on too few samples to tell of new data.
void warn_of_few_samples(const Plan& plan);

inline bool was_tuned(const Plan& plan) { return plan.evidence && plan.evidence->latency_ms; }

/// Those that --tolerance and --metric give, or else those that `plan` was tuned to. If there are none, a
/// UserError that names `engine`.
std::vector<Tolerance> tolerances_of(const Plan& plan, const std::vector<std::string>& given,
                                     const std::string& metric_name, const std::vector<std::string>& outputs,
                                     const std::string& engine);

}  // namespace ridgeline::compiler
