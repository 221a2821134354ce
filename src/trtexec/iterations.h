#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "tuner/standings.h"

namespace ridgeline::trtexec {

/// The tolerance of an output that has no threshold. It still keeps out a route that gives NaN.
constexpr double any_finite_loss = 1e300;

/// `route` with its value on every axis of `space`, so that --setBuildRoute builds it whatever the other
/// flags.
std::string spelled_route(const Route& route, const Expression& space);

/// A sweep as trtexec counts it: each route of the expression once, from 0. A study also has trials that only
/// serve as yardsticks, such as the default route where the expression pins a knob.
class Iterations {
 public:
  /// Takes in the trials that are new since the last call.
  void update(const Standings& standings);

  size_t size() const { return ids_.size(); }
  /// The trial that has the iteration's plan, or null if it could not be measured.
  const Trial* planned(const Standings& standings, size_t number) const;
  /// The first in the tuner's ranking that is within the threshold.
  std::optional<size_t> best(const Standings& standings) const;
  /// Its line of the tuning cache.
  nlohmann::ordered_json record(const Standings& standings, size_t number) const;

 private:
  Expression space_;
  size_t seen_ = 0;
  /// Each iteration's latest trial.
  std::vector<int64_t> ids_;
  std::map<std::string, size_t> numbers_;
};

}  // namespace ridgeline::trtexec
