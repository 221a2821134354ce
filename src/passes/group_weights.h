#pragma once

#include "ir/findings.h"
#include "passes/stored_levels.h"

namespace ridgeline::passes {

struct GroupOptions {
  int64_t bits = 8, group = 1;
  /// As PackedMatMul has it. The weights then undo it.
  int64_t rotation = 0;
  /// Whether the levels are f8. They then have 8 bits and one group.
  bool in_fp8 = false;
  /// Whether the matrix has a row for each column of the result already, as a table has.
  bool by_rows = false;
  /// If they are given, each weight's error is made up for by the weights after it.
  std::shared_ptr<const InputMoments> moments;
};

/// Rounds a K,N matrix of floats, with a step for each group of each column. Nothing if a weight is not
/// finite. The steps are found once for each id and options, so that later trials do not pay for them. Any
/// thread may call it.
std::optional<PackedMatrix> quantise_in_groups(const Constant& weights, const GroupOptions& options);

}  // namespace ridgeline::passes
