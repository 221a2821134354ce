#pragma once

#include <deque>
#include <functional>

#include "tuner/standings.h"
#include "tuner/study_slot.h"

namespace ridgeline {

/// What a tuner needs of the call around it.
class TunerHost {
 public:
  virtual ~TunerHost() = default;

  /// Since the call started.
  virtual double seconds() const = 0;
  /// Whether the user has asked it to end now.
  virtual bool interrupted() const = 0;
  /// Called several times a second, with the route or stage in hand and what is being done for it.
  virtual void working(std::string_view subject, std::string_view activity) = 0;
  /// The trial is in the study. `leads` if it is now the incumbent.
  virtual void finished(const Standings& standings, const Trial& trial, bool leads) = 0;
  /// `auto` found that the route has the plan of trial `same_as`, so it is no trial.
  virtual void passed_over(const std::string& route, int64_t same_as) = 0;
};

/// Searches `run.space`, holds the finals and stores the result, in `run` and in the study. Trials that the
/// study has under the same conditions are not made again. Returns all those that the run was judged on.
///
/// It ends `spare_seconds` before the budget does, but not before the default route is measured. An
/// interruption before then leaves the run unfinished, and a default route that cannot be measured is an
/// Error.
///
/// The runners have like devices. A trial is timed against its rival on the runner that made it, and the
/// finals are held on one. The host is called by one thread at a time.
std::deque<Trial> tune(Run& run, double spare_seconds, std::span<TrialRunner* const> runners, StudySlot& slot,
                       TunerHost& host);

}  // namespace ridgeline
