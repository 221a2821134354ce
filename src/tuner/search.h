#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "knobs/expression.h"
#include "measure/comparison.h"
#include "tuner/steps.h"
#include "tuner/trial.h"

namespace ridgeline {

enum class Search : uint8_t { automatic, fast, full, mixed };
std::span<const std::string_view> names_of(Search);

/// What a search may know. The default route has been measured before it starts. Trials stay where they are
/// in memory.
class Explorer {
 public:
  virtual ~Explorer() = default;

  /// The share of the budget that is not yet spent.
  virtual double budget_left() const = 0;

  /// The fastest admitted trial, as far as noise lets that be known. If none is admitted, the nearest.
  virtual const Trial& incumbent() const = 0;
  /// Whether it was measured, and meets the tolerances and the memory bound.
  virtual bool admitted(const Trial& trial) const = 0;
  /// A measured trial's loss over its tolerance, for the tolerance where that is highest.
  virtual double excess(const Trial& trial) const = 0;
  /// All so far that have a row in the study.
  virtual const std::deque<Trial>& trials() const = 0;
  /// Of two measured trials, through those that they were timed against.
  virtual Comparison compare(const Trial& trial, const Trial& other) const = 0;
};

/// The incumbent's route, as near as the space allows.
Route best_route(const Expression& space, const Explorer& explorer);

/// One search, driven by asking and telling. It knows nothing of workers.
class Searcher {
 public:
  /// It refers to `space` and `explorer`.
  Searcher(Search search, const Expression& space, const Explorer& explorer, uint64_t seed,
           std::vector<std::string> earlier_winners = {});
  Searcher(const Searcher&) = delete;
  Searcher& operator=(const Searcher&) = delete;

  /// What it wants next, or nothing once it has ended.
  const std::optional<Proposal>& ask() const { return exchange_.proposal; }
  /// The trial that answers that, or null if there was no time for it.
  void tell(const Trial* trial);
  /// What answers a survey.
  void tell(Contrasts contrasts);

 private:
  Exchange exchange_;
  Step<> steps_;
};

/// Proposes `count` attempts in turn, and shows each one's trial to `then`. False if the time ran out.
Step<bool> propose_each(size_t count, std::function<Attempt(size_t)> attempt_at,
                        std::function<void(size_t, const Trial&)> then = {});

/// The routes that are known before any trial: all those of `full` and `fast`, and the first part of `mixed`.
/// For `auto`, all that it chooses from, or if they are too many, the one-knob changes of its first route.
/// More than `max_routes` is a UserError.
std::vector<Route> foreseen_routes(Search search, const Expression& space);

}  // namespace ridgeline
