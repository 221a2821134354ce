#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/loop.h"
#include "backends/cuda/jit/packed.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"
#include "ops/fusions/fused_loop.h"

namespace ridgeline::cuda {
namespace {

template <class... Ops>
bool is_any(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (is_any<PluginOp>(problem.op)) return Offer::decline("the operator is a plugin's");
  const auto tactic_of =
      is_any<Pointwise, Gather, Pool, Reduce>(problem.op) ? shareable_tactic : generated_tactic;
  const Tactic base = tactic_of(generic_generator.name, problem, knobs, target);
  if (FusedNorm::of(problem.op) || is_any<Softmax>(problem.op))
    return offer_rows(problem, base, knobs, target);
  if (is_any<GroupNorm>(problem.op)) return offer_group_norm(problem, base, knobs, target);
  if (is_fused_loop(problem.op)) return offer_loop(problem, base, knobs, target);
  if (is_any<Reduce>(problem.op)) return offer_reduce(problem, base, knobs, target);
  if (is_any<Pool>(problem.op)) return offer_pool(problem, base, knobs, target);
  if (is_any<Resize>(problem.op)) return offer_resize(problem, base, knobs, target);
  if (is_any<Recurrent>(problem.op)) return offer_recurrent(problem, base, target);
  if (is_any<Top>(problem.op)) return offer_top(problem, base, knobs, target);
  if (is_any<Suppress>(problem.op)) return offer_suppress(problem, base, knobs);
  if (is_any<Iota>(problem.op)) return {{{base, "a thread for each output"}}};
  if (is_any<NonZero>(problem.op)) return {{{base, "counts by chunk, then a scan within each"}}};
  if (is_any<Det>(problem.op)) return {{{base, "elimination, with a block for each matrix"}}};
  if (is_any<Attention>(problem.op)) return {{{base, "running softmax in shared memory"}}, "", true};
  if (main_as<PackedMatMul>(problem.op) != nullptr && !is_packed_for_gpu(bare_gemm(problem)))
    return Offer::decline(std::string(packed_needs));
  if (is_any<Composite, PackedMatMul>(problem.op))
    return {{{base, "the generic kernel of each step in turn"}}, "", true};
  if (is_any<Pointwise>(problem.op)) {
    if (Offer tiled = offer_transposing(problem, base, knobs, target); !tiled.candidates.empty())
      return tiled;
  }
  Offer made = offer_elements(problem, base, knobs, target);
  made.last_resort = is_any<Conv, MatMul>(problem.op);
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Request request{problem, tactic, target};
  if (const std::optional<FusedNorm> norm = FusedNorm::of(problem.op))
    return Recipe::of(stage_of(*norm, request));
  if (is_any<Pointwise>(problem.op) && tactic.get("tile") != 0)
    return Recipe::of(transposing_stage(std::get<Pointwise>(problem.op), request));
  if (is_fused_loop(problem.op)) return loop_recipe(request);
  if (FusedGemm::of(problem.op) || is_any<PackedMatMul>(problem.op)) return gemm_in_steps(request);
  return std::visit(
      [&](const auto& op) -> Recipe {
        if constexpr (requires { stage_of(op, request); }) {
          return Recipe::of(stage_of(op, request));
        } else if constexpr (requires { recipe_of(op, request); }) {
          return recipe_of(op, request);
        } else {
          refuse(tactic, "the operator has no kernel for the GPU");
        }
      },
      problem.op);
}

}  // namespace

const Generator generic_generator{"generated", offer, generate};

}  // namespace ridgeline::cuda
