#pragma once

#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "ridgeline/engine.h"
#include "ridgeline/errors.h"
#include "ridgeline/log.h"
#include "runtime/context.h"
#include "runtime/fork_guard.h"
#include "runtime/public/spelling.h"
#include "runtime/state_plan.h"

namespace ridgeline::api {

// Between the public interface and the code behind it.

class Engine::State : public ridgeline::Engine {
 public:
  using ridgeline::Engine::Engine;

  /// By the pairs that were asked for. The runtime's mutex guards them.
  std::map<std::vector<StatePair>, std::shared_ptr<const StatePlan>> state_plans;
};

/// Empty if `logger` is.
log::Sink sink_of(Logger logger);

/// Calls `work`, and turns what it throws into the public errors.
auto translated(const auto& work, Spelling spelling = Spelling::member) {
  try {
    return work();
  } catch (const UserError& error) {
    throw InputError(respelled(error.what(), spelling));
  } catch (const std::filesystem::filesystem_error& error) {
    throw InputError(error.what());
  } catch (const Stopped& error) {
    throw Cancelled(error.what());
  } catch (const ridgeline::Error& error) {
    throw Error(error.what());
  }
}

/// The same under a ForkGuard.
auto guarded(const auto& work) {
  const ForkGuard guard;
  return translated(work);
}

}  // namespace ridgeline::api
