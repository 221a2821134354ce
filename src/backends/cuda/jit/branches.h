#pragma once

#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "ops/fusions/fused_gemm.h"

// What the kernels of convolutions and matmuls need for a FusedGemm.

namespace ridgeline::cuda {

/// The problem of a FusedGemm's main step alone, as if its input and its sums were in memory. Any other
/// problem stays as it is.
Problem bare_gemm(const Problem& problem);

bool has_prologue(const Problem& problem);

/// How a kernel goes through the rows of a matmul's input: each group of `lanes` threads takes `each` of
/// `all`, `vector` elements at a time.
struct RowSharing {
  int64_t all, each, lanes, vector;
};
/// Defines EARLY_READS and PROLOGUE, by which such a group computes its rows for itself. The kernel has
/// `place`, a thread's number in its group, and for its row m:
///
///     row_of(m)                which one that is
///     stores_row(m)            whether this group stores the prologue's own results there
///     take(m, slot, values)    is given the thread's vector of that number
void define_prologue(Source& source, const Problem& problem, const RowSharing& rows);

/// What the branches cost for each sum: the bytes of the operands that a thread holds for it and of what it
/// stores, and about how many instructions.
struct BranchCost {
  int64_t held = 0, stored = 0;
  double instructions = 0;
};
BranchCost cost_of(const FusedGemm& fused, const Problem& problem);

/// Defines BRANCHES for kernels/branches.cuh, for threads that have runs of `run` neighbouring sums.
void define_branches(Source& source, const FusedGemm& fused, const Problem& problem, int64_t run);

/// For a generator whose kernel takes no prologue, which then is a launch of its own. So is the rounding
/// of a PackedMatMul's input, or the two are one.
Offer offer_after_prologue(decltype(Generator::offer) offer, const Problem& problem, const LayerKnobs& knobs,
                           const Target& target);
Recipe generate_after_prologue(decltype(Generator::generate) generate, const Request& request);

template <decltype(Generator::offer) offer, decltype(Generator::generate) generate>
constexpr Generator with_prologue_apart(std::string_view name) {
  return {name,
          [](const Problem& problem, const LayerKnobs& knobs, const Target& target) {
            return offer_after_prologue(offer, problem, knobs, target);
          },
          [](const Problem& problem, const Tactic& tactic, const Target& target) {
            return generate_after_prologue(generate, {problem, tactic, target});
          }};
}

/// The last resort: the prologue, the generic kernel of the main step, and the branches in turn.
Recipe gemm_in_steps(const Request& request);

}  // namespace ridgeline::cuda
