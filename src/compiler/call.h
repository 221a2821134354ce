#pragma once

#include <chrono>
#include <string>

#include "base/log.h"
#include "builder/pacing.h"
#include "compiler/options.h"
#include "ops/plugins.h"
#include "runtime/fork_guard.h"

namespace ridgeline::compiler {

/// One job's tie to its caller. While it lives, this thread's messages go to the observer.
class Call {
 public:
  /// It refuses options that are out of range, loads their plugins, and refers to their observer.
  template <class JobOptions>
  explicit Call(const JobOptions& options) : Call(options.observer, options.verbose) {
    // Checking only reads them.
    for (const Option& option : options_of(const_cast<JobOptions&>(options))) option.check();
    for (const Path& library : options.plugins) load_plugin(library);
    check_stop();
  }

  double seconds() const;
  bool is_stopped() const { return observer_.stop.stop_requested(); }
  /// Throws Stopped if so. It also lets through any fork that is waiting, so the job must hold no lock.
  void check_stop() const;

  /// While this is held, none of the caller's other functions is called.
  std::unique_lock<std::recursive_mutex> turn() { return std::unique_lock(listener_.turn); }

  /// A sign of life, which reaches the observer's `progress`, or without that now and then the log.
  void working(std::string_view subject, std::string_view activity);
  /// The same, after `check_stop`.
  void step(std::string_view activity);
  void measured(const api::Trial& trial);
  /// With no deadline, and a step such as "`verb` 3 of 8 `things`" each time that it is called.
  Pacing pacing(std::string verb = "measured", std::string things = "problems");

 private:
  Call(const Observer& observer, bool verbose);
  void tell(const api::Progress& progress);

  const ForkGuard guard_;
  const Observer& observer_;
  log::Listener listener_;
  const log::Scope scope_{&listener_};
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double last_told_ = 0;
};

}  // namespace ridgeline::compiler
