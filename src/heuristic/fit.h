#pragma once

#include "heuristic/database.h"

namespace ridgeline {

/// Learns the database's corrections from its profiles. The same profiles always give the same ones.
///
/// A ranking needs only the differences between one problem's tactics, and only among those that are fast or
/// are taken to be. So each round of boosting first removes what the tactics of a problem share, which also
/// removes a machine's drift, and then weighs each by its nearness to the best.
void fit_corrections(ProfileDatabase& database);

/// Takes the corrections of a like device for each group of which `database` has far fewer problems than
/// that, and returns how many groups those are.
int borrow_corrections(ProfileDatabase& database, const ProfileDatabase& like);

}  // namespace ridgeline
