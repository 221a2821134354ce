#include "backends/cuda/jit/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/jit/extents.h"
#include "base/error.h"
#include "knobs/cuda_knobs.h"
#include "ops/fusions/depthwise_block.h"
#include "tactics/work.h"

namespace ridgeline::cuda {
namespace {

/// Whether kernels/functions.cuh has a faster form of anything that `op` computes.
bool has_fast_form(const Op& op) {
  const auto in_program = [](const Pointwise& pointwise) {
    return std::ranges::any_of(pointwise.program, [](const Instruction& step) {
      return step.fn == Fn::exp || step.fn == Fn::sigmoid || step.fn == Fn::silu || step.fn == Fn::gelu ||
             step.fn == Fn::gelu_tanh;
    });
  };
  if (const auto* pointwise = std::get_if<Pointwise>(&op)) return in_program(*pointwise);
  if (const auto* composite = std::get_if<Composite>(&op)) {
    // A block's kernels were profiled in their exact forms.
    return !DepthwiseBlock::of(op) &&
           std::ranges::any_of(composite->body, has_fast_form, &Composite::Step::op);
  }
  const Pointwise* epilogue = epilogue_of(op);
  return std::holds_alternative<Softmax>(op) || std::holds_alternative<Recurrent>(op) ||
         (epilogue != nullptr && in_program(*epilogue));
}

}  // namespace

bool serves_open_sizes(const Problem& problem, const LayerKnobs& knobs) {
  return is_open(problem) && knobs.get(knobs::exact_sizes) != "on";
}

Tactic generated_tactic(std::string_view provider, const Problem& problem, const LayerKnobs& knobs,
                        const Target& target) {
  Tactic tactic{std::string(provider)};
  if (target.capability >= 90 && knobs.on(knobs::dependent_launch)) tactic.settings["overlap"] = 1;
  const auto is_narrow = [&](const Operand& output) {
    return output.type == DType::f16 || output.type == DType::bf16 || problem.writes_levels();
  };
  const bool unseen =
      knobs.get(knobs::fast_math) == "auto" && std::ranges::all_of(problem.outputs, is_narrow);
  if ((unseen || knobs.on(knobs::fast_math)) && has_fast_form(problem.op)) tactic.settings["fast"] = 1;
  if (serves_open_sizes(problem, knobs)) tactic.settings["any_size"] = 1;
  return tactic;
}

Tactic shareable_tactic(std::string_view provider, const Problem& problem, const LayerKnobs& knobs,
                        const Target& target) {
  Tactic tactic = generated_tactic(provider, problem, knobs, target);
  if (knobs.get(knobs::exact_sizes) == "off") tactic.settings["any_size"] = 1;
  return tactic;
}

int64_t power_above(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

Shape choices(std::optional<int64_t> knob, Shape automatic) {
  return knob ? Shape{*knob} : std::move(automatic);
}

int64_t vector_within(int64_t limit, int64_t size) {
  return std::gcd(static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(limit, 1))), size);
}

int64_t block_worth_starting(int64_t block, int64_t threads, const Problem& problem, const Target& target) {
  // Hopper starts a block every 1.25 ns, in which time its L2 cache moves about this much.
  constexpr double bytes_a_start = 6 * 1024;
  // So few start within the time that any kernel takes.
  const double few = 8.0 * target.multiprocessors;
  const double most_blocks = std::max(few, work_of(problem).bytes / bytes_a_start);
  while (block < 1024 && static_cast<double>(threads) > most_blocks * static_cast<double>(block)) block *= 2;
  return block;
}

void add_candidate(Offer& offer, Tactic base,
                   std::initializer_list<std::pair<std::string_view, int64_t>> settings,
                   std::string_view algorithm, double predicted_ms) {
  for (const auto& [name, value] : settings) base.settings[std::string(name)] = value;
  if (std::ranges::find(offer.candidates, base, &Candidate::tactic) != offer.candidates.end()) return;
  offer.candidates.push_back({std::move(base), std::string(algorithm), true, predicted_ms});
}

int64_t power_setting(const Tactic& tactic, std::string_view name, int64_t lowest, int64_t highest) {
  const int64_t value = tactic.get(name);
  if (value < lowest || value > highest || !std::has_single_bit<uint64_t>(value)) {
    refuse(tactic, fmt::format("'{}' must be a power of two from {} to {}", name, lowest, highest));
  }
  return value;
}

void refuse(const Tactic& tactic, std::string_view reason) {
  throw UserError("tactic '{}' does not fit: {}", tactic.id(), reason);
}

}  // namespace ridgeline::cuda
