#include "backends/cuda/jit/product.h"

#include <algorithm>
#include <array>

#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"
#include "ops/activation.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t vector_inputs[] = {Conv::scales, Conv::bias, Conv::output_scales, Conv::output_zero};

std::optional<Product> convolution_product(const Conv& conv, const Problem& problem) {
  const Operand& x = *problem.inputs[Conv::x];
  const Operand& y = problem.outputs[0];
  const Operand* residual = problem.input(Conv::residual);
  const std::optional<int64_t> x_stride = pixel_stride_of(x.shape, x.layout),
                               y_stride = pixel_stride_of(y.shape, y.layout);
  if (conv.groups != 1 || x.shape.size() > 4 || !x_stride || !y_stride ||
      (*y_stride != y.shape[1] && *y_stride * size_of(y.type) % 16 != 0) ||
      (residual != nullptr && !is_channels_last(residual->shape, residual->layout))) {
    return std::nullopt;
  }
  const bool flat = x.shape.size() == 3;
  const auto plane = [&](const Shape& values, int64_t neutral = 1) {
    return Shape{flat ? neutral : values.end()[-2], values.back()};
  };
  const auto any = [](const Shape& pads) { return std::ranges::max(pads) > 0; };
  return Product{element_count(y.shape) / y.shape[1],
                 y.shape[1],
                 x.shape[1],
                 *x_stride,
                 plane(x.shape),
                 plane(y.shape),
                 plane(problem.inputs[Conv::w]->shape),
                 plane(conv.strides),
                 plane(conv.dilations),
                 plane(conv.pads_begin, 0),
                 any(conv.pads_begin) || any(conv.pads_end),
                 {{Conv::w, {flat ? Shape{0, 2, 1} : Shape{0, 2, 3, 1}}}},
                 *y_stride};
}

std::optional<Product> matmul_product(const Problem& problem) {
  std::optional<Gemm> gemm = Gemm::of(problem);
  if (!gemm || !gemm->row_stride) return std::nullopt;
  if (problem.input(MatMul::residual) != nullptr && !gemm->residual_like_output) return std::nullopt;
  Product product{gemm->m, gemm->n, gemm->k, *gemm->row_stride, {1, gemm->m}, {1, gemm->m}};
  product.output_stride = gemm->n;
  gemm->arrange_weights(problem, true, product.packings);
  return product;
}

bool sums_integers(const Problem& problem) { return problem.precision == Precision::int8; }

size_t depth_of(const Problem& problem) { return 32 / size_of(problem.inputs[Conv::x]->type); }

/// The types in a tensor core instruction's name: those of the sums and of the two factors.
std::string type_names(const Problem& problem) {
  const auto name = [&](size_t index) -> std::string_view {
    const DType type = problem.inputs[index]->type;
    if (type == DType::f32) return "tf32";
    return type == DType::i8 ? "s8" : type == DType::f8 ? "e4m3" : name_of(type);
  };
  return text(sums_integers(problem) ? "s32." : "f32.", name(Conv::x), ".", name(Conv::w));
}

/// The first `count` items of a list with commas, which is spelled only once.
class Listing {
 public:
  explicit Listing(std::string_view before, std::string_view after) {
    for (size_t i = 0; i < ends_.size(); ++i) {
      append_text(all_, i == 0 ? "" : ", ", before, i, after);
      ends_[i] = all_.size();
    }
  }
  std::string_view first(int64_t count) const {
    return std::string_view(all_).substr(0, ends_.at(count - 1));
  }

 private:
  std::string all_;
  std::array<size_t, 128> ends_{};
};

/// The operands of an `asm` statement for the first `count` of `sums`.
std::string_view sum_operands(const Problem& problem, int64_t count) {
  static const Listing integers("\"+r\"(sums[", "])"), floats("\"+f\"(sums[", "])");
  return (sums_integers(problem) ? integers : floats).first(count);
}

}  // namespace

std::optional<Product> Product::of(const Problem& problem) {
  if (quantised_of(problem.op) == nullptr) return std::nullopt;
  const DType type = problem.inputs[Conv::x]->type;
  const auto* conv = std::get_if<Conv>(&problem.op);
  // The libraries have FP32, but cuDNN takes milliseconds to plan for a new shape.
  const bool wide = type == DType::f32 && conv != nullptr && is_open(problem);
  if (type != DType::f16 && type != DType::bf16 && !is_8_bit(problem.precision) && !wide) return std::nullopt;
  std::optional<Product> product =
      conv != nullptr ? convolution_product(*conv, problem) : matmul_product(problem);
  if (!product || product->channels == 0) return std::nullopt;
  if (!wide && (product->channels % 4 != 0 || product->pixel_stride.value % 4 != 0)) return std::nullopt;
  product->tensor_cores = !wide || problem.precision == Precision::tf32;
  const bool aligned =
      problem.outputs[0].alignment == 16 &&
      std::ranges::all_of(problem.inputs, [](const auto& input) { return !input || input->alignment == 16; });
  if (!aligned || !problem.inputs[Conv::w]->constant || !has_constant_vectors(problem) ||
      problem.input(Conv::input_zero) != nullptr) {
    return std::nullopt;
  }
  const Operand* residual = problem.input(Conv::residual);
  product->size = static_cast<int64_t>(size_of(type));
  product->output_size = static_cast<int64_t>(size_of(problem.outputs[0].type));
  product->residual_size = residual != nullptr ? static_cast<int64_t>(size_of(residual->type)) : 0;
  product->vectors =
      std::ranges::count_if(vector_inputs, [&](size_t i) { return problem.input(i) != nullptr; });
  product->finishing = 1 + static_cast<double>(product->vectors) + (residual != nullptr ? 3 : 0) +
                       instructions_of(*epilogue_of(problem.op));
  return product;
}

PackedTiles Product::tiles(int64_t columns) const {
  const int64_t bytes = channels * size;
  int64_t span = 128;
  while (span > 32 && 3 * round_up(bytes, span) > 4 * bytes) span /= 2;
  return {n, channels, span, vector_within(vector_within(16 / output_size, n), columns / 4)};
}

Source Product::start(const Problem& problem, const Tactic& tactic, const Target& target) const {
  Source source(problem, tactic, target);
  const auto plane = [&](std::string_view name, const Shape& values) {
    source.constant(text(name, "H"), values[0]);
    source.constant(text(name, "W"), values[1]);
  };
  const Operand& y = problem.outputs[0];
  if (has_windows() || tactic.get("any_size") == 0) {
    const bool is_conv = std::holds_alternative<Conv>(problem.op);
    const auto image = [&](std::string_view name, const Operand& operand, const Shape& sizes) {
      const size_t rank = operand.shape.size();
      source.shared_size(text(name, "H"), {sizes[0], is_conv && rank == 4 && size_at(operand, 2).open});
      source.shared_size(text(name, "W"), {sizes[1], is_conv && size_at(operand, rank - 1).open});
    };
    image("I", *problem.inputs[Conv::x], input);
    image("O", y, output);
  } else {
    // With each pixel as an image of its own, the kernel divides by no parameter.
    plane("I", {1, 1});
    plane("O", {1, 1});
  }
  plane("K", kernel);
  plane("STRIDE_", strides);
  plane("DILATION_", dilations);
  plane("PAD_", pads);
  source.shared_size("M", {m, y.open != 0});
  source.constant("N", n);
  source.constant("C", channels);
  source.constant("Y_STRIDE", output_stride);
  source.define("sum_t", sums_integers(problem) ? "i32" : "f32");
  source.append(kernel_file("tensor_core"));
  source.append(kernel_file("warpgroup"));
  bind_product(source);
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

void bind_product(Source& source) {
  constexpr std::string_view names[] = {"x",          "w", "bias", "residual", "scales", "output_scales",
                                        "output_zero"};
  for (size_t i = 0; i < std::size(names); ++i) source.bind_input(names[i], i);
  source.bind_output("y");
  source.epilogue();
  source.append(kernel_file("epilogue"));
}

// wgmma names each of its sums, so its text depends on the tile's width.
void define_warpgroup_product(Source& source, const Problem& problem, int64_t columns) {
  const int64_t count = columns / 2;
  static const Listing places("%", "");
  // Floats take a sign for each factor, and 16-bit ones also whether it is transposed.
  const std::string_view options = sums_integers(problem)    ? ""
                                   : depth_of(problem) != 16 ? ", 1, 1"
                                                             : ", 1, 1, 0, 0";
  source.define("MULTIPLY_ADD(sums, a, b, keep)",
                fmt::format(R"(asm volatile("{{\n.reg .pred p;\nsetp.ne.b32 p, %{}, 0;\n")"
                            R"( "wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}, %{}, %{}, p{};\n}}")"
                            R"( : {} : "l"(a), "l"(b), "r"(int(keep))))",
                            count + 2, columns, depth_of(problem), type_names(problem), places.first(count),
                            count, count + 1, options, sum_operands(problem, count)));
}

void define_warp_product(Source& source, const Problem& problem) {
  source.define(
      "MULTIPLY_ADD(sums, a, b)",
      fmt::format(R"(asm("mma.sync.aligned.m16n8k{}.row.col.{}.{} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, ")"
                  R"( "{{%8, %9}}, {{%0, %1, %2, %3}};" : {})"
                  R"( : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])))",
                  depth_of(problem), type_names(problem), sums_integers(problem) ? "s32" : "f32",
                  sum_operands(problem, 4)));
}

}  // namespace ridgeline::cuda
