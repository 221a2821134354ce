#pragma once

#include "backends/cuda/jit/recipe.h"
#include "ops/fusions/fused_norm.h"

// The generic kernel of each operator. Between them they take every problem.

namespace ridgeline::cuda {

/// What every generator of a stage is given.
struct Request {
  const Problem& problem;
  const Tactic& tactic;
  const Target& target;

  const Operand& input(size_t index = 0) const { return *problem.inputs[index]; }
  const Operand& output() const { return problem.outputs[0]; }
};

// One thread for each few elements of the output (see ElementLoop). Settings: vector, block.
Stage stage_of(const Pointwise& op, const Request& request);
Stage stage_of(const Concat& op, const Request& request);
Stage stage_of(const Pad& op, const Request& request);
Stage stage_of(const Gather& op, const Request& request);
Recipe recipe_of(const Scatter& op, const Request& request);
/// A thread for each element counts those of its line that come before it, and stops once too many do.
Stage counting_stage(const Top& op, const Request& request);
Stage stage_of(const CumSum& op, const Request& request);
Stage resize_stage(const Resize& op, const Request& request);
Stage pool_stage(const Pool& op, const Request& request);
Stage stage_of(const Conv& op, const Request& request);
Stage stage_of(const MatMul& op, const Request& request);
Offer offer_elements(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                     const Target& target);

// A Pointwise whose inputs lie across its output. The offer is empty for any other. Settings: tile, block.
Stage transposing_stage(const Pointwise& op, const Request& request);
Offer offer_transposing(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                        const Target& target);

// Several threads for each row. Settings: vector, threads, block.
Stage stage_of(const FusedNorm& fused, const Request& request);
Stage stage_of(const Softmax& op, const Request& request);
Offer offer_rows(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target);

// Settings: vector, block, step, slab, launches, split.
Recipe recipe_of(const GroupNorm& op, const Request& request);
Offer offer_group_norm(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                       const Target& target);

// Settings: vector, across, along, split.
Recipe recipe_of(const Reduce& op, const Request& request);
Offer offer_reduce(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target);

// Those that are made of other operators' kernels. Settings: vector, block, and for a pool or resize
// separable.
Recipe recipe_of(const Pool& op, const Request& request);
Recipe recipe_of(const Resize& op, const Request& request);
Recipe recipe_of(const Composite& op, const Request& request);
Offer offer_pool(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target);
Offer offer_resize(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target);
/// Adds the generic kernel of `step`, which needs no workspace, with its operands in these slots.
void append_step(Recipe& recipe, const Problem& step, const std::vector<Slot>& inputs, Slot output,
                 const Request& request);

// A launch for each step. Settings: rows, lanes, block.
Recipe recipe_of(const Recurrent& op, const Request& request);
Offer offer_recurrent(const Problem& problem, const Tactic& base, const Target& target);

// Settings: block, and for a Top sort, without which it counts.
Recipe recipe_of(const Top& op, const Request& request);
Recipe recipe_of(const Suppress& op, const Request& request);
Offer offer_top(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target);
Offer offer_suppress(const Problem& problem, const Tactic& base, const LayerKnobs& knobs);

// No settings.
Stage stage_of(const Iota& op, const Request& request);
Recipe recipe_of(const NonZero& op, const Request& request);
Recipe recipe_of(const Det& op, const Request& request);
Stage stage_of(const Attention& op, const Request& request);

/// What is left of a Conv's or MatMul's epilogue after a library has done its part.
struct Epilogue {
  bool bias = false;
  bool residual = false;
  Pointwise program;

  /// All of `problem`'s.
  static Epilogue of(const Problem& problem);
  bool empty() const { return !bias && !residual && program.program.empty(); }
};
/// Applies `epilogue` to the output, in place. Of the tactic it reads only `overlap`, `fast` and `any_size`.
Stage epilogue_stage(const Epilogue& epilogue, const Request& request);

}  // namespace ridgeline::cuda
