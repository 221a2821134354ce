#include <algorithm>
#include <bit>

#include "backends/cuda/jit/depthwise_cost.h"
#include "backends/cuda/jit/depthwise_layer.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t widest_kernel = 15, widest_stride = 32;
constexpr int64_t largest_tile = 8;
/// For blocks that take means.
constexpr int64_t most_threads = 512;

std::string_view obstacle(const Problem& problem) {
  if (const std::string_view reason = depthwise_obstacle(problem); !reason.empty()) return reason;
  const int64_t taps = problem.inputs[Conv::w]->shape.back();
  if (taps > widest_kernel) return "it is for windows of at most 15 taps across";
  return std::get<Conv>(problem.op).strides.back() > widest_stride ? "its windows lie too far apart" : "";
}

int64_t usable_vector(const Problem& problem, int64_t vector) {
  const auto limit = [&](const Operand& operand) {
    if (operand.alignment < 16) vector = std::min<int64_t>(vector, operand.alignment / size_of(operand.type));
  };
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input) limit(*input);
  }
  limit(problem.outputs[0]);
  return vector_within(vector, problem.outputs[0].shape[1]);
}

/// Adds the tactics in which few enough blocks share a plane of `y` to average it.
void offer_with_means(Offer& made, const Tactic& base, const Operand& y, int64_t vector, int64_t tile) {
  const int64_t tiles = y.shape[2] * ceil_div(y.shape[3], tile);
  // Neighbouring threads read at least a whole sector.
  const int64_t least_across = std::max<int64_t>(32 / (vector * static_cast<int64_t>(size_of(y.type))), 1);
  const int64_t along = std::min<int64_t>(std::bit_ceil<uint64_t>(tiles), most_threads / least_across);
  const int64_t across = std::clamp<int64_t>(128 / along, least_across, 32);
  const int64_t split = std::min<int64_t>(ceil_div(tiles, along), most_mean_parts);
  for (const int64_t parts : {int64_t{1}, split}) {
    add_candidate(
        made, base,
        {{"vector", vector}, {"tile", tile}, {"block", across * along}, {"across", across}, {"split", parts}},
        parts == 1 ? "direct, with each block averaging its own channels"
                   : "direct, then the sum of the blocks' means");
  }
}

Offer offer(const Problem& whole, const LayerKnobs& knobs, const Target& target) {
  const Problem problem = without_means(whole);
  if (const std::string_view reason = obstacle(problem); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::depthwise_tile) == "off") return Offer::decline("knob depthwise_tile is off");
  const Operand& y = problem.outputs[0];
  const int64_t width = y.shape.back();
  const int64_t widest = problem.inputs[Conv::x]->type == DType::f32 ? 4 : 8;
  const int64_t wide_tile = std::get<Conv>(problem.op).strides.back() > 1 ? 2 : width % 7 == 0 ? 7 : 4;
  const bool fills = element_count(y.shape) / (widest * 4) >= int64_t{target.multiprocessors} * 256;
  const std::pair<int64_t, int64_t> shapes[] = {{4, wide_tile}, {4, 4}, {2, wide_tile},         {4, 2},
                                                {2, 2},         {2, 1}, {widest, fills ? 4 : 1}};

  const Tactic base = generated_tactic(depthwise_generator.name, problem, knobs, target);
  Offer made;
  for (const auto& [vector, tile] : shapes) {
    const int64_t channels = usable_vector(problem, knobs.number(knobs::vector_width).value_or(vector));
    const int64_t pixels = std::min(knobs.number(knobs::depthwise_tile).value_or(tile), width);
    if (whole.outputs.size() > 1) {
      offer_with_means(made, base, y, channels, pixels);
    } else {
      add_candidate(
          made, base,
          {{"vector", channels}, {"tile", pixels}, {"block", knobs.number(knobs::block_size).value_or(128)}},
          "direct, with a row of pixels in registers");
    }
  }
  for (Candidate& one : made.candidates) one.predicted_ms = 1e-6 * depthwise_ns(problem, one.tactic, target);
  std::ranges::stable_sort(made.candidates, {}, &Candidate::predicted_ms);
  return made;
}

Recipe generate(const Problem& whole, const Tactic& tactic, const Target& target) {
  const Problem problem = without_means(whole);
  if (const std::string_view reason = obstacle(problem); !reason.empty()) refuse(tactic, reason);
  const int64_t vector = usable_vector(problem, power_setting(tactic, "vector", 1, 8));
  const int64_t block = power_setting(tactic, "block", 32, 1024);
  const int64_t tile = tactic.get("tile");
  if (tile < 1 || tile > largest_tile) refuse(tactic, "'tile' must be from 1 to 8");

  const Request request{whole, tactic, target};
  const Shape& y = problem.outputs[0].shape;
  Source source(problem, tactic, target);
  describe_depthwise(source, problem, request);
  source.constant("V", vector);
  source.constant("TILE", tile);
  int64_t blocks = ceil_div(element_count(y) / y.back() / vector * ceil_div(y.back(), tile), block);
  if (whole.outputs.size() > 1) {
    const int64_t across = power_setting(tactic, "across", 1, 32);
    source.constant("ACROSS", across);
    blocks = y[0] * ceil_div(y[1] / vector, across);
  }
  Stage stage = source.finish(kernel_file("depthwise"), blocks, block);
  if (whole.outputs.size() > 1) stage.blocks_y = tactic.get("split");
  return depthwise_recipe(std::move(stage), request);
}

}  // namespace

const Generator depthwise_generator{"depthwise", offer, generate};

}  // namespace ridgeline::cuda
