#include "backends/cuda/jit/depthwise_layer.h"

#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "ops/fusions/depthwise_block.h"

namespace ridgeline::cuda {

Problem without_means(Problem problem) {
  const std::optional<DepthwiseBlock> block = DepthwiseBlock::of(problem.op);
  if (!block || !block->keep_means || block->expansion) return problem;
  problem.op = block->conv;
  problem.outputs.pop_back();
  return problem;
}

std::string_view depthwise_obstacle(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  if (conv == nullptr) return "it is for convolutions";
  const Operand& x = *problem.inputs[Conv::x];
  const Operand& y = problem.outputs[0];
  if (conv->groups != x.shape[1] || conv->groups != y.shape[1]) return "it is for depthwise convolutions";
  if (x.shape.size() > 4 || !computes_in_f32(x.type))
    return "it is for one or two dimensions, in FP32 or 16 bits";
  if (!problem.inputs[Conv::w]->constant || !has_constant_vectors(problem))
    return "it needs constant weights and a constant bias";
  const auto fits = [](const Operand* one) {
    return one == nullptr || is_channels_last(one->shape, one->layout);
  };
  return fits(&x) && fits(&y) && fits(problem.input(Conv::residual)) ? "" : "it needs the channels last";
}

void describe_depthwise(Source& source, const Problem& convolution, const Request& whole) {
  const auto& conv = std::get<Conv>(convolution.op);
  const Operand& y = convolution.outputs[0];
  const bool flat = y.shape.size() == 3;
  const auto height_and_width = [&](std::string_view name, const Shape& values, int64_t neutral = 1) {
    source.constant(text(name, "H"), flat ? neutral : values[values.size() - 2]);
    source.constant(text(name, "W"), values.back());
  };
  const auto image = [&](std::string_view name, const Operand& operand) {
    source.size(text(name, "H"), flat ? 1 : size_at(operand, 2));
    source.size(text(name, "W"), size_at(operand, y.shape.size() - 1));
  };
  image("I", *convolution.inputs[Conv::x]);
  image("O", y);
  height_and_width("K", convolution.inputs[Conv::w]->shape);
  height_and_width("STRIDE_", conv.strides);
  height_and_width("DILATION_", conv.dilations);
  height_and_width("PAD_", conv.pads_begin, 0);
  source.size("N", size_at(y, 0));
  source.constant("C", y.shape[1]);
  bind_product(source, whole.problem);
  if (whole.problem.outputs.size() == 1) return;

  const Operand& means = whole.problem.outputs[1];
  const int64_t split = whole.tactic.get("split");
  if (split < 1 || split > most_mean_parts) refuse(whole.tactic, "'split' must be from 1 to 64");
  if (!is_row_major(means.shape, means.layout)) refuse(whole.tactic, "its means must be row-major");
  source.constant("SPLIT", split);
  source.bind("means", split == 1 ? Slot::output(1) : Slot::workspace(),
              split == 1 ? means.type : DType::f32);
}

Recipe depthwise_recipe(Stage stage, const Request& whole) {
  const bool flat = whole.output().shape.size() == 3;
  Recipe recipe = Recipe::of(std::move(stage), {{Conv::w, {flat ? Shape{2, 1, 0} : Shape{2, 3, 1, 0}}}});
  const int64_t split = whole.tactic.get("split");
  if (whole.problem.outputs.size() == 1 || split == 1) return recipe;
  const Operand& means = whole.problem.outputs[1];
  Problem sum{.op = Reduce{Reduce::Kind::sum, {0}},
              .inputs = {dense_operand(DType::f32, {split, size_at(means, 0), means.shape[1], 1})},
              .outputs = {dense_operand(means.type, {1, size_at(means, 0), means.shape[1], 1})}};
  sum.outputs[0].alignment = means.alignment;
  append_step(recipe, sum, {Slot::workspace()}, Slot::output(1), whole);
  recipe.workspace_bytes = sum.inputs[0]->bytes();
  return recipe;
}

}  // namespace ridgeline::cuda
