#include "backends/cuda/jit/product.h"

#include <algorithm>
#include <array>

#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/packed.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"
#include "base/strides.h"
#include "knobs/cuda_knobs.h"
#include "ops/activation.h"
#include "ops/fusions/fused_stem.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t vector_inputs[] = {Conv::scales, Conv::bias, Conv::output_scales, Conv::output_zero};

std::optional<Product> convolution_product(const Conv& conv, const Problem& problem) {
  const Operand& x = *problem.inputs[Conv::x];
  const Operand& y = problem.outputs[0];
  const Operand* residual = problem.input(Conv::residual);
  const std::optional<int64_t> x_stride = pixel_stride_of(x.shape, x.layout),
                               y_stride = pixel_stride_of(y.shape, y.layout);
  if (!x_stride || !y_stride || (*y_stride != y.shape[1] && *y_stride * size_of(y.type) % 16 != 0) ||
      (residual != nullptr && !is_channels_last(residual->shape, residual->layout))) {
    return std::nullopt;
  }
  const auto axes = std::ssize(x.shape) - 2;
  const auto volume = [&](const Shape& values, int64_t neutral = 1) {
    Shape three(3 - axes, neutral);
    three.insert(three.end(), values.end() - axes, values.end());
    return three;
  };
  const auto any = [](const Shape& pads) { return std::ranges::max(pads) > 0; };
  return Product{element_count(y.shape) / y.shape[1],
                 y.shape[1] / conv.groups,
                 x.shape[1] / conv.groups,
                 *x_stride,
                 volume(x.shape),
                 volume(y.shape),
                 volume(problem.inputs[Conv::w]->shape),
                 volume(conv.strides),
                 volume(conv.dilations),
                 volume(conv.pads_begin, 0),
                 any(conv.pads_begin) || any(conv.pads_end),
                 {{Conv::w, {channels_last_order(x.shape.size())}}},
                 *y_stride,
                 conv.groups,
                 axes};
}

std::optional<Product> matmul_product(const Problem& problem) {
  std::optional<Gemm> gemm = Gemm::of(problem);
  if (!gemm || !gemm->row_stride) return std::nullopt;
  if (problem.input(MatMul::residual) != nullptr && !gemm->residual_like_output) return std::nullopt;
  Product product{gemm->m, gemm->n, gemm->k, *gemm->row_stride, {1, 1, gemm->m}, {1, 1, gemm->m}};
  product.output_stride = gemm->n;
  if (std::holds_alternative<MatMul>(problem.op)) gemm->arrange_weights(problem, true, product.packings);
  return product;
}

/// Fills in what follows from the types of its operands, and from its epilogue.
void describe_ending(Product& product, const Problem& problem) {
  const Operand* residual = problem.input(Conv::residual);
  product.size = static_cast<int64_t>(size_of(product.factors.left));
  product.output_size = static_cast<int64_t>(size_of(problem.outputs[0].type));
  product.residual_size = residual != nullptr ? static_cast<int64_t>(size_of(residual->type)) : 0;
  product.finishing = 1 + static_cast<double>(product.vectors) + (residual != nullptr ? 3 : 0) +
                      instructions_of(*epilogue_of(problem.op));
}

std::optional<Product> packed_product(const Problem& problem) {
  std::optional<Product> product = matmul_product(problem);
  const Operand *bias = problem.input(Conv::bias), *residual = problem.input(Conv::residual);
  const Operand& a = *problem.inputs[Conv::x];
  const bool rounds = rounds_input(problem.op);
  if (!product || problem.outputs[0].alignment != 16 || (residual != nullptr && residual->alignment != 16) ||
      (bias != nullptr && (!bias->constant || bias->type != DType::f32)) ||
      (!rounds && (a.alignment != 16 || product->pixel_stride.value % 8 != 0))) {
    return std::nullopt;
  }
  const DType type = rounds ? rounded_type(problem) : a.type;
  product->factors = {type, type};
  product->unpacks = !rounds;
  product->tensor_cores = type != DType::f32 || problem.precision == Precision::tf32;
  product->vectors = (bias != nullptr ? 1 : 0) + (rounds ? 1 : 0);
  if (rounds) product->pixel_stride = product->channels;
  if (type == DType::i8) product->packings[Conv::w].centred = true;
  describe_ending(*product, problem);
  return product;
}

std::optional<Product> fused_product(const FusedGemm& fused, const Problem& problem) {
  std::optional<Product> product = Product::of(bare_gemm(problem));
  if (!product || fused.branches.empty()) return product;
  if (product->groups > 1 || (is_8_bit(problem.precision) && !rounds_input(problem.op))) return std::nullopt;
  const BranchCost cost = cost_of(fused, problem);
  product->residual_size = cost.held;
  // A thread's run fills at most 16 bytes of any result.
  for (const FusedGemm::Branch& branch : fused.branches) {
    const auto size = static_cast<int64_t>(size_of(problem.outputs[branch.output].type));
    if (!branch.paired) product->output_size = std::max(product->output_size, size);
  }
  product->finishing +=
      cost.instructions + instructions_a_byte * static_cast<double>(cost.stored - product->output_size);
  return product;
}

}  // namespace

std::optional<Product> Product::of(const Problem& problem) {
  if (const std::optional<FusedGemm> fused = FusedGemm::of(problem.op)) return fused_product(*fused, problem);
  if (std::holds_alternative<PackedMatMul>(problem.op)) return packed_product(problem);
  if (quantised_of(problem.op) == nullptr) return std::nullopt;
  const DType type = problem.inputs[Conv::x]->type;
  const auto* conv = std::get_if<Conv>(&problem.op);
  // The libraries have FP32, but cuDNN takes milliseconds to plan for a new shape.
  const bool wide = type == DType::f32 && conv != nullptr && is_open(problem);
  if (type != DType::f16 && type != DType::bf16 && !is_8_bit(problem.precision) && !wide) return std::nullopt;
  std::optional<Product> product =
      conv != nullptr ? convolution_product(*conv, problem) : matmul_product(problem);
  if (!product || product->channels == 0) return std::nullopt;
  if ((!wide || product->groups > 1) && (product->channels % 4 != 0 || product->pixel_stride.value % 4 != 0))
    return std::nullopt;
  product->tensor_cores = !wide || problem.precision == Precision::tf32;
  const bool aligned =
      problem.outputs[0].alignment == 16 &&
      std::ranges::all_of(problem.inputs, [](const auto& input) { return !input || input->alignment == 16; });
  if (!aligned || !problem.inputs[Conv::w]->constant || !has_constant_vectors(problem) ||
      problem.input(Conv::input_zero) != nullptr) {
    return std::nullopt;
  }
  product->factors = {type, problem.inputs[Conv::w]->type};
  product->vectors =
      std::ranges::count_if(vector_inputs, [&](size_t i) { return problem.input(i) != nullptr; });
  describe_ending(*product, problem);
  return product;
}

PackedTiles Product::tiles(int64_t columns) const {
  const int64_t bytes = channels * size;
  int64_t span = 128;
  while (span > 32 && 3 * round_up(bytes, span) > 4 * bytes) span /= 2;
  return {groups * n, channels, span, vector_within(vector_within(16 / output_size, n), columns / 4), groups};
}

Source Product::start(const Problem& problem, const Tactic& tactic, const Target& target) const {
  Source source(problem, tactic, target);
  source.gather_parameters();
  constexpr std::string_view axis_names[] = {"D", "H", "W"};
  const auto volume = [&](std::string_view name, const Shape& values) {
    for (size_t i = 0; i < 3; ++i) source.constant(text(name, axis_names[i]), values[i]);
  };
  const Operand y = bare_gemm(problem).outputs[0];
  if (has_windows() || tactic.get("any_size") == 0) {
    const auto image = [&](std::string_view name, const Operand& operand, const Shape& sizes) {
      for (int64_t i = 0; i < 3; ++i) {
        const std::string side = text(name, axis_names[i]);
        if (i + axes < 3) {
          source.constant(side, sizes[i]);
        } else {
          source.shared_size(side, {sizes[i], size_at(operand, operand.shape.size() - 3 + i).open});
        }
      }
    };
    image("I", *problem.inputs[Conv::x], input);
    image("O", y, output);
  } else {
    // With each pixel as an image of its own, the kernel divides by no parameter.
    volume("I", {1, 1, 1});
    volume("O", {1, 1, 1});
  }
  volume("K", kernel);
  volume("STRIDE_", strides);
  volume("DILATION_", dilations);
  volume("PAD_", pads);
  source.constant("GROUPS", groups);
  source.shared_size("M", {m, y.open != 0});
  source.constant("N", n);
  source.constant("C", channels);
  source.constant("Y_STRIDE", output_stride);
  source.define("sum_t", is_float(factors.left) ? "f32" : "i32");
  bind_product(source, problem);
  return source;
}

bool shares_tiles(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (target.capability != 90 || !serves_open_sizes(problem, knobs) || !knobs.on(knobs::tma)) return false;
  const std::optional<Product> product = Product::of(problem);
  return product && product->suits_tiles();
}

Packings read_tiles(Source& source, const std::optional<Product>& product, const Tactic& tactic) {
  if (!product || !product->suits_tiles()) refuse(tactic, "these weights cannot be packed in tiles");
  const PackedTiles tiles = product->tiles();
  source.define("TILED", "1");
  source.constant("TAP_BYTES", product->channels * product->size);
  source.constant("TILED_SPAN", tiles.span);
  source.constant("TILED_RUN", tiles.run);
  source.constant("TILED_ROWS", tiles.rows());
  source.constant("TILED_GROUP_ROWS", tiles.group_rows());
  source.append(kernel_file("tiled"));
  Packings packings = product->packings;
  packings[Conv::w].tiles = tiles;
  return packings;
}

double instructions_of(const Pointwise& epilogue) {
  using Kind = Activation::Kind;
  const std::optional<Activation> activation = Activation::of(epilogue);
  if (!activation) {
    double total = 0;
    for (const Instruction& step : epilogue.program)
      total += step.operands.empty() ? 0 : traits_of(step.fn).is(FnTraits::costly) ? 16 : 2;
    return total;
  }
  switch (activation->kind) {
    case Kind::none: return 0;
    case Kind::relu: return 1;
    case Kind::clip:
    case Kind::leaky_relu:
    case Kind::hard_sigmoid:
    case Kind::hard_swish: return 6;
    default: return 16;
  }
}

bool has_constant_vectors(const Problem& problem) {
  return std::ranges::all_of(vector_inputs, [&](size_t index) {
    const Operand* input = problem.input(index);
    return input == nullptr || (input->constant && input->type == DType::f32);
  });
}

void define_ending(Source& source, const Problem& problem, int64_t run) {
  source.constant("V", run);
  if (const std::optional<FusedGemm> fused = FusedGemm::of(problem.op))
    define_branches(source, *fused, problem, run);
  source.append(kernel_file("ending"));
}

void bind_product(Source& source, const Problem& problem) {
  constexpr std::string_view names[] = {"x",          "w", "bias", "residual", "scales", "output_scales",
                                        "output_zero"};
  const auto bind = [&](size_t first, size_t last) {
    for (size_t i = first; i <= last; ++i) source.bind_input(names[i], i);
  };
  if (rounds_input(problem.op)) {
    for (const size_t i : {Conv::x, Conv::w}) source.bind(names[i], Slot::input(i), rounded_type(problem));
    source.bind("row_steps", row_steps_slot, DType::f32);
    bind(Conv::bias, Conv::scales);
  } else if (main_as<PackedMatMul>(problem.op) != nullptr) {
    bind(Conv::x, Conv::x);
    bind(Conv::bias, Conv::residual);
    source.append("using w_t = x_t;\n");
    bind_packed_weights(source, bare_gemm(problem));
  } else {
    bind(FusedStem::of(problem.op) ? Conv::w : Conv::x, Conv::output_zero);
  }
  op_name(problem.op) == FusedGemm::name ? source.append("using y_t = f32;\n") : source.bind_output("y");
  source.epilogue();
  source.append(kernel_file("epilogue"));
}

}  // namespace ridgeline::cuda
