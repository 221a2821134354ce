// kernels/recurrent.cuh, and for weights that do not fit the chip kernels/recurrent_step.cuh.

#include <algorithm>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/recurrent_tiling.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_step_rows = 8;

/// Declares what kernels/recurrent_cell.cuh needs, and the operands.
void describe_layer(Source& source, const Recurrent& op, const Request& request) {
  const Operand& y = request.output();
  source.size("T", size_at(y, 0));
  source.size("B", size_at(y, 1));
  source.constant("D", y.shape[2]);
  source.constant("H", y.shape[3]);
  source.constant("GATES", op.gates());
  source.constant("REVERSE", op.reverse ? 1 : 0);
  source.constant("RECTIFIES", op.kind == Recurrent::Kind::relu ? 1 : 0);
  constexpr std::string_view inputs[] = {"x", "w", "lengths", "hidden", "cell", "reset_bias"};
  for (size_t i = 0; i < std::size(inputs); ++i) source.bind_input(inputs[i], i);
  constexpr std::string_view outputs[] = {"y", "last_hidden", "last_cell"};
  for (size_t i = 0; i < request.problem.outputs.size(); ++i) source.bind_output(outputs[i], i);
}

/// Nanoseconds.
double stepwise_cost(const RecurrentSizes& sizes, int64_t rows, const Target& target) {
  const auto weights = static_cast<double>(sizes.teams(rows) * sizes.gates * sizes.units * sizes.units);
  const double each = static_cast<double>(sizes.weight_bytes) / 70 + static_cast<double>(rows) / 80;
  return 2000 + static_cast<double>(sizes.steps) * (1200 + weights * each / target.multiprocessors);
}

/// Sets the first `words` of the workspace to zero.
Stage clearing_stage(int64_t words, const Request& request) {
  constexpr int64_t block = 256;
  Source source(request.problem, request.tactic, request.target);
  source.bind("words", Slot::workspace(), DType::u32);
  source.number("COUNT", words, "i64");
  return source.finish(
      "KERNEL {\nconst i64 i = i64(blockIdx.x) * BLOCK + threadIdx.x;\nawait_inputs();\n"
      "if (i < COUNT) words[i] = 0;\n}\n",
      ceil_div(words, block), block);
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  if (!std::holds_alternative<Recurrent>(problem.op)) refuse(tactic, "it is for recurrent layers");
  const auto& op = std::get<Recurrent>(problem.op);
  const Request request{problem, tactic, target};
  const RecurrentSizes sizes(problem);
  const RecurrentTiling tiling{sizes, tactic.get("rows"), tactic.get("units"), tactic.get("split"),
                               tactic.get("cluster") != 0};
  if (!tiling.fits(target)) refuse(tactic, "its blocks do not fit the device");

  // A cooperative launch cannot start early.
  Tactic own = tactic;
  if (tiling.cooperates()) own.settings.erase("overlap");
  Source source(problem, own, target);
  describe_layer(source, op, request);
  const Operand& w = request.input(Recurrent::w);
  source.constant("ALIGNED", w.alignment >= 8 && sizes.units * sizes.weight_bytes % 8 == 0 ? 1 : 0);
  source.constant("CONSTANT_WEIGHTS", w.constant ? 1 : 0);
  source.constant("ROWS", tiling.rows);
  source.constant("OWN", tiling.units);
  source.constant("SPLIT", tiling.split);
  source.constant("SHARERS", tiling.sharers());
  source.constant("CLUSTER", tiling.clustered ? 1 : 0);
  source.constant("DEPTHS", tiling.depths());
  source.constant("HELD", tiling.held());
  source.constant("PITCH", tiling.pitch());
  source.constant("SHARED_BYTES", tiling.shared_bytes());
  if (tiling.cooperates()) source.bind("mail", Slot::workspace(), DType::u32);

  const int64_t teams = sizes.teams(tiling.rows);
  Stage stage = source.finish(kernel_file("recurrent"),
                              tiling.cooperates() ? std::min(teams, tiling.teams_at_once(target)) : teams,
                              tiling.threads());
  stage.blocks_y = tiling.sharers();
  stage.clustered = tiling.clustered;
  stage.cooperative = tiling.cooperates();
  stage.shared_bytes = tiling.shared_bytes();
  if (!tiling.cooperates()) return Recipe::of(std::move(stage));
  const int64_t words = teams * 2 * tiling.rows * tiling.sharers() * tiling.units;
  return {.stages = {clearing_stage(words, request), std::move(stage)}, .workspace_bytes = 4 * words};
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (!std::holds_alternative<Recurrent>(problem.op)) return Offer::decline("it is for recurrent layers");
  const Tactic base = generated_tactic(recurrent_generator.name, problem, knobs, target);
  Offer made;
  // The best few with a block for each team, with a cluster, and with a cooperative launch.
  int64_t left[] = {2, 2, 2};
  for (const RecurrentTiling& tiling :
       recurrent_tilings(RecurrentSizes(problem), knobs.on(knobs::wgmma), target)) {
    if (left[tiling.clustered ? 1 : tiling.cooperates() ? 2 : 0]-- <= 0) continue;
    add_candidate(made, base,
                  {{"rows", tiling.rows},
                   {"units", tiling.units},
                   {"split", tiling.split},
                   {"cluster", tiling.clustered ? 1 : 0}},
                  tiling.clustered      ? "one launch, with the weights held by a cluster"
                  : tiling.cooperates() ? "one cooperative launch, with the weights held across the GPU"
                                        : "one launch, with the weights held by each block",
                  tiling.cost(target) * 1e-6);
  }
  return made.candidates.empty() ? Offer::decline("its weights do not fit on the chip") : made;
}

}  // namespace

const Generator recurrent_generator{"recurrent", offer, generate};

Offer offer_recurrent(const Problem& problem, const Tactic& base, const Target& target) {
  const RecurrentSizes sizes(problem);
  Offer made;
  for (int64_t rows = 1; rows <= std::min(power_above(sizes.batch), most_step_rows); rows *= 2) {
    add_candidate(made, base, {{"rows", rows}, {"lanes", sizes.units >= 128 ? 32 : 8}, {"block", 128}},
                  "a launch for each step, across the whole GPU", stepwise_cost(sizes, rows, target) * 1e-6);
  }
  std::ranges::stable_sort(made.candidates, {}, &Candidate::predicted_ms);
  made.candidates.resize(std::min<size_t>(made.candidates.size(), 2));
  return made;
}

Recipe recipe_of(const Recurrent& op, const Request& request) {
  const auto& [problem, tactic, target] = request;
  if (tactic.get("cluster") != 0) refuse(tactic, "a launch for each step has no clusters");
  const RecurrentSizes sizes(problem);
  const int64_t rows = power_setting(tactic, "rows", 1, most_step_rows),
                lanes = power_setting(tactic, "lanes", 8, 32),
                block = power_setting(tactic, "block", 32, 512);
  Source source(problem, tactic, target);
  describe_layer(source, op, request);
  source.constant("V", request.input(Recurrent::w).alignment == 16 ? vector_within(4, sizes.units) : 1);
  source.constant("ROWS", rows);
  source.constant("LANES", lanes);
  source.bind("states", Slot::workspace(), DType::f32);
  source.repeat(static_cast<int>(sizes.steps) + 1);
  Stage stage = source.finish(kernel_file("recurrent_step"), sizes.teams(rows), block);
  stage.blocks_y = ceil_div(sizes.units, block / lanes);
  return {.stages = {std::move(stage)}, .workspace_bytes = sizes.teams(rows) * 3 * rows * sizes.units * 4};
}

}  // namespace ridgeline::cuda
