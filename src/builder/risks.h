#pragma once

#include <map>

#include "builder/builder.h"
#include "measure/bound.h"

namespace ridgeline {

/// Whether the route sets a knob that changes results by more than the order of rounding.
bool changes_numerics(const Route& route);

/// Whether all of the plan's layers compute in FP32, or exactly.
bool is_all_fp32(const Plan& plan);

/// Tells how far a plan's results may stray from the model's on inputs that no sample shows.
class Risks {
 public:
  /// It refers to `builder`.
  explicit Risks(Builder& builder);

  Risk of(const Plan& plan);
  Response response_of(size_t output) const { return responses_[output]; }

 private:
  Hash fingerprint(const Route& route, const Findings& findings);

  Builder& builder_;
  std::vector<Response> responses_;
  /// By the text of a route.
  std::map<std::string, Hash> fingerprints_;
};

}  // namespace ridgeline
