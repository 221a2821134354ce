// kernels/recurrent.cuh, in one launch or in one for each step.

#include <algorithm>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_rows = 8, largest_cluster = 8;

struct Sizes {
  int64_t steps, batch, directions, gates, units, weight_size;

  explicit Sizes(const Problem& problem)
      : steps(problem.outputs[0].shape[0]),
        batch(problem.outputs[0].shape[1]),
        directions(problem.outputs[0].shape[2]),
        gates(std::get<Recurrent>(problem.op).gates()),
        units(problem.outputs[0].shape[3]),
        weight_size(static_cast<int64_t>(size_of(problem.inputs[Recurrent::w]->type))) {}
};

struct Tiling {
  int64_t rows, lanes, block;
  /// 0 for a launch for each step.
  int64_t cluster = 0;
  bool resident = false;

  int64_t groups(const Sizes& sizes) const { return sizes.directions * ceil_div(sizes.batch, rows); }
  int64_t own_units(const Sizes& sizes) const {
    return cluster > 0 ? ceil_div(sizes.units, cluster) : block / lanes;
  }
  int64_t sharers(const Sizes& sizes) const {
    return cluster > 0 ? cluster : ceil_div(sizes.units, own_units(sizes));
  }
  int64_t own_weights(const Sizes& sizes) const { return sizes.gates * own_units(sizes) * sizes.units; }
  int64_t state_bytes(const Sizes& sizes) const { return 3 * rows * sizes.units * 4; }
  int64_t shared_bytes(const Sizes& sizes) const {
    return cluster == 0
               ? 0
               : round_up(state_bytes(sizes), 16) + (resident ? own_weights(sizes) * sizes.weight_size : 0);
  }

  /// Nanoseconds.
  double cost(const Sizes& sizes, const Target& target) const {
    const auto turns = static_cast<double>(ceil_div(groups(sizes) * sharers(sizes), target.multiprocessors));
    const auto weights = static_cast<double>(own_weights(sizes));
    const double work = weights * (static_cast<double>(sizes.weight_size) / (resident ? 200 : 50) +
                                   static_cast<double>(rows) / 120);
    const double step = cluster == 0 ? 2200 + turns * work : turns * (work + (cluster > 1 ? 1100 : 600));
    return 2000 + static_cast<double>(sizes.steps) * step;
  }
};

}  // namespace

Offer offer_recurrent(const Problem& problem, const Tactic& base, const Target& target) {
  const Sizes sizes(problem);
  std::vector<Tiling> tilings;
  for (int64_t rows = 1; rows <= std::min(power_above(sizes.batch), most_rows); rows *= 2) {
    tilings.push_back({rows, sizes.units >= 128 ? 32 : 8, 128});
    for (int64_t cluster = 1; cluster <= (target.capability >= 90 ? largest_cluster : 1); cluster *= 2) {
      const int64_t own = ceil_div(sizes.units, cluster), lanes = own <= 32 && sizes.units >= 128 ? 16 : 8;
      Tiling tiling{rows, lanes, std::clamp<int64_t>(power_above(own * lanes), 32, 512), cluster, true};
      tiling.resident = tiling.shared_bytes(sizes) <= target.shared_bytes;
      if (tiling.shared_bytes(sizes) <= target.shared_bytes && (cluster == 1 || own >= 8))
        tilings.push_back(tiling);
    }
  }
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return tiling.cost(sizes, target); });
  Offer offer;
  // The best few of each algorithm.
  int64_t left[] = {2, 6};
  for (const Tiling& tiling : tilings) {
    if (left[tiling.cluster > 0 ? 1 : 0]-- <= 0) continue;
    add_candidate(offer, base,
                  {{"rows", tiling.rows},
                   {"lanes", tiling.lanes},
                   {"block", tiling.block},
                   {"cluster", tiling.cluster},
                   {"resident", tiling.resident ? 1 : 0}},
                  tiling.cluster == 0 ? "a launch for each step, across the whole GPU"
                                      : "all steps in one launch, with the state in shared memory",
                  tiling.cost(sizes, target) * 1e-6);
  }
  return offer;
}

Recipe recipe_of(const Recurrent& op, const Request& request) {
  const auto& [problem, tactic, target] = request;
  const Sizes sizes(problem);
  Tiling tiling{power_setting(tactic, "rows", 1, most_rows), power_setting(tactic, "lanes", 8, 32),
                power_setting(tactic, "block", 32, 512)};
  if (tactic.get("cluster") != 0) {
    tiling.cluster = power_setting(tactic, "cluster", 1, target.capability >= 90 ? largest_cluster : 1);
    tiling.resident = tactic.get("resident") != 0;
  }
  if (tiling.shared_bytes(sizes) > target.shared_bytes)
    refuse(tactic, "it needs more shared memory than the device has");

  Source source(problem, tactic, target);
  source.size("T", size_at(request.output(), 0));
  source.size("B", size_at(request.output(), 1));
  source.constant("D", sizes.directions);
  source.constant("H", sizes.units);
  source.constant("GATES", sizes.gates);
  source.constant("REVERSE", op.reverse ? 1 : 0);
  source.constant("RECTIFIES", op.kind == Recurrent::Kind::relu ? 1 : 0);
  source.constant("V", request.input(Recurrent::w).alignment == 16 ? vector_within(4, sizes.units) : 1);
  source.constant("ROWS", tiling.rows);
  source.constant("LANES", tiling.lanes);
  source.constant("OWN", tiling.own_units(sizes));
  source.constant("CLUSTER", std::max<int64_t>(tiling.cluster, 1));
  source.constant("RESIDENT", tiling.resident ? 1 : 0);
  constexpr std::string_view inputs[] = {"x", "w", "lengths", "hidden", "cell", "reset_bias"};
  for (size_t i = 0; i < std::size(inputs); ++i) source.bind_input(inputs[i], i);
  constexpr std::string_view outputs[] = {"y", "last_hidden", "last_cell"};
  for (size_t i = 0; i < problem.outputs.size(); ++i) source.bind_output(outputs[i], i);
  source.append(kernel_file("tile/barriers"));
  if (tiling.cluster == 0) {
    source.bind("states", Slot::workspace(), DType::f32);
    source.repeat(static_cast<int>(sizes.steps) + 1);
  }
  Stage stage = source.finish(kernel_file("recurrent"), tiling.groups(sizes), tiling.block);
  stage.blocks_y = tiling.sharers(sizes);
  stage.clustered = tiling.cluster > 1;
  stage.shared_bytes = tiling.shared_bytes(sizes);
  return {.stages = {std::move(stage)},
          .workspace_bytes = tiling.cluster == 0 ? tiling.groups(sizes) * tiling.state_bytes(sizes) : 0};
}

}  // namespace ridgeline::cuda
