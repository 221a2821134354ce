#pragma once

#include "cli/command.h"
#include "compiler/tuning/stored_study.h"

namespace ridgeline::cli {

/// What `tune` and `pick` print when they end, and their exit code.
Exit print_tuning(const Tuning& tuning, const Output& output);

/// `inspect STUDY`: its conditions, its trials, its frontier and the summary of its last run.
void print_study(const StoredStudy& stored);

}  // namespace ridgeline::cli
