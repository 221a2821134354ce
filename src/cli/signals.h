#pragma once

#include <stop_token>

namespace ridgeline::cli {

/// Undoes what the parent ignored or blocked. Without SIGCHLD, no worker's fate could be learnt.
void prepare_signals();

/// From now on, Ctrl-C and SIGTERM set `interruption` rather than ending the process.
void catch_interruptions();
void release_interruptions();
std::stop_token interruption();
/// Ends the process as the signal that was caught would have.
[[noreturn]] void die_of_interruption();

}  // namespace ridgeline::cli
