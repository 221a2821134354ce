#include <algorithm>
#include <bit>

#include "backends/cuda/jit/depthwise_cost.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"
#include "ops/fusions/depthwise_block.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t widest_kernel = 15;
constexpr int64_t largest_tile = 8;
/// For blocks that take means.
constexpr int64_t most_threads = 512, most_split = 64;

/// A DepthwiseBlock's convolution alone. Any other problem is itself.
Problem without_means(Problem problem) {
  const std::optional<DepthwiseBlock> block = DepthwiseBlock::of(problem.op);
  if (!block || !block->keep_means || block->expansion) return problem;
  problem.op = block->conv;
  problem.outputs.pop_back();
  return problem;
}

std::string_view obstacle(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  if (conv == nullptr) return "it is for convolutions";
  const Operand& x = *problem.inputs[Conv::x];
  const Operand& w = *problem.inputs[Conv::w];
  const Operand& y = problem.outputs[0];
  if (conv->groups != x.shape[1] || conv->groups != y.shape[1]) return "it is for depthwise convolutions";
  if (x.shape.size() > 4 || !computes_in_f32(x.type))
    return "it is for one or two dimensions, in FP32 or 16 bits";
  if (!w.constant || w.shape.back() > widest_kernel) return "it needs constant weights, at most 15 wide";
  if (conv->strides.back() * largest_tile + conv->dilations.back() * w.shape.back() > 256)
    return "its taps lie too far apart";
  if (!has_constant_vectors(problem)) return "it needs a constant bias";
  const auto fits = [](const Operand* one) {
    return one == nullptr || is_channels_last(one->shape, one->layout);
  };
  return fits(&x) && fits(&y) && fits(problem.input(Conv::residual)) ? "" : "it needs the channels last";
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
  const int64_t split = std::min<int64_t>(ceil_div(tiles, along), most_split);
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

/// The stages of a block, from the source of its convolution.
Recipe finish_with_means(Source& source, const Request& request, int64_t vector, int64_t block) {
  const Operand& means = request.problem.outputs[1];
  const int64_t across = power_setting(request.tactic, "across", 1, 32), split = request.tactic.get("split");
  if (split < 1 || split > most_split) refuse(request.tactic, "'split' must be from 1 to 64");
  if (!is_row_major(means.shape, means.layout)) refuse(request.tactic, "its means must be row-major");
  source.constant("ACROSS", across);
  source.constant("SPLIT", split);
  source.bind("means", split == 1 ? Slot::output(1) : Slot::workspace(),
              split == 1 ? means.type : DType::f32);
  Recipe recipe{{source.finish(kernel_file("depthwise"),
                               means.shape[0] * ceil_div(means.shape[1] / vector, across), block)}};
  recipe.stages[0].blocks_y = split;
  if (split == 1) return recipe;
  Problem sum{.op = Reduce{Reduce::Kind::sum, {0}},
              .inputs = {dense_operand(DType::f32, {split, size_at(means, 0), means.shape[1], 1})},
              .outputs = {dense_operand(means.type, {1, size_at(means, 0), means.shape[1], 1})}};
  sum.outputs[0].alignment = means.alignment;
  append_step(recipe, sum, {Slot::workspace()}, Slot::output(1), request);
  recipe.workspace_bytes = sum.inputs[0]->bytes();
  return recipe;
}

Recipe generate(const Problem& whole, const Tactic& tactic, const Target& target) {
  const Problem problem = without_means(whole);
  if (const std::string_view reason = obstacle(problem); !reason.empty()) refuse(tactic, reason);
  const int64_t vector = usable_vector(problem, power_setting(tactic, "vector", 1, 8));
  const int64_t block = power_setting(tactic, "block", 32, 1024);
  const int64_t tile = tactic.get("tile");
  if (tile < 1 || tile > largest_tile) refuse(tactic, "'tile' must be from 1 to 8");

  const auto& conv = std::get<Conv>(problem.op);
  const Shape& y = problem.outputs[0].shape;
  const bool flat = y.size() == 3;
  Source source(problem, tactic, target);
  // A one-dimensional convolution has one row.
  const auto height_and_width = [&](std::string_view name, const Shape& values, int64_t neutral = 1) {
    source.constant(text(name, "H"), flat ? neutral : values[values.size() - 2]);
    source.constant(text(name, "W"), values.back());
  };
  const auto image = [&](std::string_view name, const Operand& operand) {
    source.size(text(name, "H"), flat ? 1 : size_at(operand, 2));
    source.size(text(name, "W"), size_at(operand, y.size() - 1));
  };
  image("I", *problem.inputs[Conv::x]);
  image("O", problem.outputs[0]);
  height_and_width("K", problem.inputs[Conv::w]->shape);
  height_and_width("STRIDE_", conv.strides);
  height_and_width("DILATION_", conv.dilations);
  height_and_width("PAD_", conv.pads_begin, 0);
  source.size("N", size_at(problem.outputs[0], 0));
  source.constant("C", y[1]);
  source.constant("V", vector);
  source.constant("TILE", tile);
  bind_product(source);
  const int64_t threads = element_count(y) / y.back() / vector * ceil_div(y.back(), tile);
  Recipe recipe = whole.outputs.size() > 1
                      ? finish_with_means(source, {whole, tactic, target}, vector, block)
                      : Recipe::of(source.finish(kernel_file("depthwise"), ceil_div(threads, block), block));
  recipe.packings[Conv::w] = {flat ? Shape{2, 1, 0} : Shape{2, 3, 1, 0}};
  return recipe;
}

}  // namespace

const Generator depthwise_generator{"depthwise", offer, generate};

}  // namespace ridgeline::cuda
