#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "tuner/tuner.h"

namespace indicators {
class ProgressBar;
}

namespace ridgeline::cli {

/// The tuner's clock and its voice. It writes a line to standard error for each trial, and on a terminal
/// keeps a bar below them.
class TuneProgress : public TunerHost {
 public:
  /// The clock starts now.
  explicit TuneProgress(double budget_seconds);
  ~TuneProgress() override;

  /// Ends the search as an interruption does, but its best so far counts as the result that was asked for.
  static void end_search();
  static bool was_signalled();
  /// From now on, Ctrl-C and SIGTERM ask the tuner to end rather than ending the process.
  static void catch_interruptions();
  /// Ends the process as the signal that was caught would have.
  [[noreturn]] static void die_of_interruption();

  double seconds() const override;
  bool interrupted() const override;
  void working(std::string_view subject, std::string_view activity) override;
  void finished(const Standings& standings, const Trial& trial, bool leads) override;
  void passed_over(const std::string& route, int64_t same_as) override;

  /// Any thread may call it.
  void say(std::string_view line);
  /// Takes the bar off the screen until there is more work.
  void clear();

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double budget_seconds_;
  /// Null if standard error is not a terminal.
  std::unique_ptr<indicators::ProgressBar> bar_;
  double last_shown_ = 0;
  std::recursive_mutex screen_;
};

}  // namespace ridgeline::cli
