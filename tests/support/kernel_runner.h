#pragma once

#include <map>

#include "support/case_table.h"
#include "tactics/device.h"

namespace ridgeline::testing {

/// What became of one provider's tactics.
struct Tally {
  int ran = 0;
  int passed = 0;
  int unbuilt = 0;
};

struct CaseReport {
  /// One line each, which starts with the tactic's id if one is to blame.
  std::vector<std::string> failures;
  /// The tactics that a provider listed and could not build, with the reasons.
  std::vector<std::string> unbuilt;
  std::map<std::string, Tally> providers;
  /// A kernel faulted so that the device takes no more work.
  bool device_lost = false;
};

/// Runs every tactic that `device` offers for `row`, under the default route and under each other value of a
/// code generation knob that keeps the numerics.
///
/// Each runs forwards and backwards, over two different poisons, at addresses no better aligned than the
/// problem promises. Its outputs must match the reference, its inputs and the bytes round all its memory must
/// stay as they were, and if it claims to be deterministic it must repeat its bits.
CaseReport run_case(Device& device, const KernelCase& row);

/// What is wrong with the results of one tactic, offered for `row` or not, or "".
std::string fault_of(Device& device, const KernelCase& row, const Provider& provider, const Tactic& tactic);

}  // namespace ridgeline::testing
