#pragma once

#include <deque>
#include <map>

#include "tuner/standings.h"

namespace ridgeline {

/// The trials so far, and which of them leads.
class Ledger {
 public:
  /// It refers to `run`.
  explicit Ledger(const Run& run) : run_(run), space_(parse_expression(run.space)) {}
  /// With a copy of each of `trials`.
  Ledger(const Run& run, const std::deque<Trial>& trials) : Ledger(run) {
    for (const Trial& trial : trials) add(trial);
  }

  const Expression& space() const { return space_; }
  const std::deque<Trial>& trials() const { return trials_; }
  Standings standings() const { return {run_, trials_}; }

  const Trial& add(Trial trial);
  /// Remembers a route that has an earlier trial's plan, without counting it among the trials. Its id is that
  /// of the next trial, and tells only when it was tried.
  const Trial& add_repeat(Trial repeat);

  /// Null until the default route is measured.
  const Trial* incumbent() const { return incumbent_; }
  /// Null if the route has none.
  const Trial* latest(const Route& route) const;
  /// The trial that settles what becomes of that plan, or null.
  const Trial* settled(const std::string& fingerprint) const;

  /// Whether it was measured, and meets the tolerances and the memory bound. A faster route can only come
  /// nearer to the latency bound, so that is left to the end.
  bool admitted(const Trial& trial) const { return trial.measured() && run_.gate.misses(trial, 0).empty(); }
  /// The default route always competes, and others if the space allows them.
  bool competes(const Trial& trial) const;
  /// Of two measured trials, through those that they were timed against.
  Comparison compare(const Trial& trial, const Trial& other) const;
  /// The admitted trials that may yet prove fastest, at most `count`: the incumbent, then the fastest others.
  std::vector<const Trial*> contenders(size_t count) const;
  /// The one whose plan and results `trial` has. Both are in the ledger.
  const Trial& original(const Trial& trial) const;
  /// Whether `trial` would take the lead from `incumbent`. Both were measured.
  bool displaces(const Trial& trial, const Trial& incumbent) const;

 private:
  const Run& run_;
  Expression space_;
  std::deque<Trial> trials_;
  std::deque<Trial> repeats_;
  std::map<std::string, const Trial*> by_route_;
  std::map<std::string, const Trial*> by_plan_;
  std::map<std::string, int> failures_;
  const Trial* incumbent_ = nullptr;
};

}  // namespace ridgeline
