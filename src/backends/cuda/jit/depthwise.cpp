#include <algorithm>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t widest_kernel = 15;
constexpr int64_t largest_tile = 8;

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

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (const std::string_view reason = obstacle(problem); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::depthwise_tile) == "off") return Offer::decline("knob depthwise_tile is off");
  const Operand& y = problem.outputs[0];
  const int64_t width = y.shape.back();
  const int64_t widest = problem.inputs[Conv::x]->type == DType::f32 ? 4 : 8;
  const int64_t wide_tile = std::get<Conv>(problem.op).strides.back() > 1 ? 2 : width % 7 == 0 ? 7 : 4;
  // From the most reuse to the most threads. The first guess is the first that still fills the GPU.
  std::vector<std::pair<int64_t, int64_t>> shapes{{4, wide_tile}, {4, 4}, {2, wide_tile},
                                                  {4, 2},         {2, 2}, {2, 1}};
  const auto fills = [&](const auto& shape) {
    return element_count(y.shape) / (shape.first * shape.second) >= int64_t{target.multiprocessors} * 256;
  };
  const auto first = std::find_if(shapes.begin(), shapes.end() - 1, fills);
  std::reverse(shapes.begin(), first + 1);
  shapes.insert(shapes.begin() + 1, {widest, fills(std::pair{widest, 4}) ? 4 : 1});

  const Tactic base = generated_tactic(depthwise_generator.name, problem, knobs, target);
  Offer made;
  for (const auto& [vector, tile] : shapes) {
    add_candidate(made, base,
                  {{"vector", usable_vector(problem, knobs.number(knobs::vector_width).value_or(vector))},
                   {"tile", std::min(knobs.number(knobs::depthwise_tile).value_or(tile), width)},
                   {"block", knobs.number(knobs::block_size).value_or(128)}},
                  "direct, with a row of pixels in registers");
  }
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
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
    source.constant(fmt::format("{}H", name), flat ? neutral : values[values.size() - 2]);
    source.constant(fmt::format("{}W", name), values.back());
  };
  height_and_width("I", problem.inputs[Conv::x]->shape);
  height_and_width("O", y);
  height_and_width("K", problem.inputs[Conv::w]->shape);
  height_and_width("STRIDE_", conv.strides);
  height_and_width("DILATION_", conv.dilations);
  height_and_width("PAD_", conv.pads_begin, 0);
  source.constant("N", y[0]);
  source.constant("C", y[1]);
  source.constant("V", vector);
  source.constant("TILE", tile);
  bind_product(source, problem);
  const int64_t threads = element_count(y) / y.back() / vector * ceil_div(y.back(), tile);
  return {{source.finish(kernel_file("depthwise"), ceil_div(threads, block), block)},
          {{Conv::w, {flat ? Shape{2, 1, 0} : Shape{2, 3, 1, 0}}}}};
}

}  // namespace

const Generator depthwise_generator{"depthwise", offer, generate};

}  // namespace ridgeline::cuda
