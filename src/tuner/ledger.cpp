#include "tuner/ledger.h"

#include <algorithm>
#include <cmath>

#include "knobs/route_text.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

/// One failure may have had a cause outside the plan, such as a worker that was killed.
constexpr int failures_that_settle = 2;
/// A trial within this factor of the incumbent may be a finalist even if it was clearly slower once.
constexpr double near_incumbent = 1.03;

}  // namespace

const Trial& Ledger::add(Trial trial) {
  const Trial& added = trials_.emplace_back(std::move(trial));
  by_route_[added.route] = &added;
  if (added.same_as != 0 || added.fingerprint.empty() || !competes(added)) return added;
  if (added.measured() || ++failures_[added.fingerprint] == failures_that_settle) {
    by_plan_[added.fingerprint] = &added;
  }
  if (added.measured() && (incumbent_ == nullptr || displaces(added, *incumbent_))) incumbent_ = &added;
  return added;
}

const Trial& Ledger::add_repeat(Trial repeat) {
  repeat.id = trials_.back().id + 1;
  const Trial& added = repeats_.emplace_back(std::move(repeat));
  by_route_[added.route] = &added;
  return added;
}

const Trial* Ledger::latest(const Route& route) const {
  const auto found = by_route_.find(route_text(route));
  if (found == by_route_.end()) return nullptr;
  // A route that only repeated one of another run's space needs a trial of its own to compete in this one.
  const Trial& trial = *found->second;
  return competes(trial) && !competes(original(trial)) ? nullptr : &trial;
}

const Trial* Ledger::settled(const std::string& fingerprint) const {
  const auto found = by_plan_.find(fingerprint);
  return found == by_plan_.end() ? nullptr : found->second;
}

bool Ledger::competes(const Trial& trial) const {
  return trial.route.empty() || allows(space_, parse_route(trial.route));
}

const Trial& Ledger::original(const Trial& trial) const {
  const Trial* first = standings().find(trial.same_as);
  return *(first != nullptr ? first : standings().find(trial.id));
}

Comparison Ledger::compare(const Trial& trial, const Trial& other) const {
  // Each trial was timed against an earlier one, so the two chains meet, and the noise of each link adds up.
  double variance = 0;
  const Trial* a = &original(trial);
  const Trial* b = &original(other);
  while (a != b && a != nullptr && b != nullptr) {
    const Trial*& later = a->id > b->id ? a : b;
    variance += later->noise * later->noise;
    later = standings().find(later->rival);
  }
  return {trial.relative / other.relative, std::sqrt(variance)};
}

bool Ledger::displaces(const Trial& trial, const Trial& incumbent) const {
  const std::vector<Miss> own = run_.gate.misses(trial, 0);
  const std::vector<Miss> theirs = run_.gate.misses(incumbent, 0);
  if (own.empty() != theirs.empty()) return own.empty();
  return own.empty() ? compare(trial, incumbent).faster() : nearer(own[0], theirs[0]);
}

std::vector<const Trial*> Ledger::contenders(size_t count) const {
  if (!admitted(*incumbent_)) return {};
  std::vector<const Trial*> found;
  for (const Trial& trial : trials_) {
    if (&trial == incumbent_ || trial.same_as != 0 || !admitted(trial) || !competes(trial)) continue;
    const Comparison comparison = compare(trial, *incumbent_);
    if (!comparison.slower() || comparison.ratio < near_incumbent) found.push_back(&trial);
  }
  std::ranges::sort(found, {}, &Trial::relative);
  found.insert(found.begin(), incumbent_);
  found.resize(std::min(found.size(), count));
  return found;
}

}  // namespace ridgeline
