#include "compiler/call.h"

#include <fmt/format.h>

#include "base/error.h"
#include "runtime/public/boundary.h"

namespace ridgeline::compiler {
namespace {

constexpr double observer_period_seconds = 0.1;
constexpr double line_period_seconds = 5;

/// A job within another tells the same listener.
log::Sink sink_for(const Observer& observer) {
  if (observer.log) return api::sink_of(observer.log);
  return log::listener() != nullptr ? log::listener()->sink : log::emit;
}

}  // namespace

Call::Call(const Observer& observer, bool verbose)
    : observer_(observer), listener_{sink_for(observer), verbose || log::verbose()} {}

double Call::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Call::check_stop() const {
  const ForkGuard::Lifted lifted;
  if (is_stopped()) throw Stopped("it was stopped, and nothing was written");
}

void Call::tell(const api::Progress& progress) {
  last_told_ = progress.seconds;
  const ForkGuard::Lifted lifted;
  const auto held = turn();
  if (observer_.progress) observer_.progress(progress);
}

void Call::working(std::string_view subject, std::string_view activity) {
  const double now = seconds();
  if (now - last_told_ < (observer_.progress ? observer_period_seconds : line_period_seconds)) return;
  if (!observer_.progress)
    log::note(fmt::format("[{:5.1f} s] {}{}{}", now, activity, subject.empty() ? "" : ": ", subject));
  tell({now, std::string(activity), std::string(subject)});
}

void Call::step(std::string_view activity) {
  working("", activity);
  check_stop();
}

void Call::measured(const api::Trial& trial) { tell({seconds(), "measured", trial.route, trial}); }

Pacing Call::pacing(std::string verb, std::string things) {
  return {.progress = [this, verb = std::move(verb), things = std::move(things)](size_t done, size_t total) {
    step(fmt::format("{} {} of {} {}", verb, done, total, things));
  }};
}

}  // namespace ridgeline::compiler
