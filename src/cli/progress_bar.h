#pragma once

#include "ridgeline/options.h"

namespace ridgeline::cli {

/// One that Ctrl-C stops, once `catch_interruptions` has been called. On a terminal it keeps a bar below the
/// messages for as long as it lives.
api::Observer tuning_observer(double budget_seconds);

}  // namespace ridgeline::cli
