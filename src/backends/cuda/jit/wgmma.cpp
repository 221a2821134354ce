#include <algorithm>

#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t offered_tilings = 8;
constexpr int64_t most_stages = 8;
constexpr std::string_view needs =
    "it is for Hopper, 16-bit floats and constant weights, in a matmul or an ungrouped convolution of up to "
    "two "
    "dimensions with its channels last, aligned and a multiple of 4";

/// The problem as kernels/wgmma.cuh sees it. Each Shape is a height and a width.
struct Product {
  int64_t m, n, channels, pixel_stride;
  Shape input, output, kernel{1, 1}, strides{1, 1}, dilations{1, 1}, pads{0, 0};
  bool padded = false;
  Packings packings;

  int64_t slices() const { return ceil_div(channels * element_count(kernel), 64); }
};

std::optional<Product> convolution_product(const Conv& conv, const Problem& problem) {
  const Operand& x = *problem.inputs[Conv::x];
  const Operand& y = problem.outputs[0];
  const auto last = [](const Operand* one) {
    return one == nullptr || is_channels_last(one->shape, one->layout);
  };
  if (conv.groups != 1 || x.shape.size() > 4 || !last(&x) || !last(&y) ||
      !last(problem.input(Conv::residual))) {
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
                 x.shape[1],
                 plane(x.shape),
                 plane(y.shape),
                 plane(problem.inputs[Conv::w]->shape),
                 plane(conv.strides),
                 plane(conv.dilations),
                 plane(conv.pads_begin, 0),
                 any(conv.pads_begin) || any(conv.pads_end),
                 {{Conv::w, {flat ? Shape{0, 2, 1} : Shape{0, 2, 3, 1}}}}};
}

std::optional<Product> matmul_product(const Problem& problem) {
  std::optional<Gemm> gemm = Gemm::of(problem);
  if (!gemm || gemm->batch != 1 || gemm->a.column != 1) return std::nullopt;
  if (problem.input(MatMul::residual) != nullptr && !gemm->residual_like_output) return std::nullopt;
  Product product{gemm->m, gemm->n, gemm->k, gemm->a.row, {1, gemm->m}, {1, gemm->m}};
  gemm->arrange_weights(problem, true, product.packings);
  return product;
}

std::optional<Product> product_of(const Problem& problem, const Target& target) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  const Operand& y = problem.outputs[0];
  if (target.capability != 90 || (y.type != DType::f16 && y.type != DType::bf16)) return std::nullopt;
  std::optional<Product> product =
      conv != nullptr ? convolution_product(*conv, problem) : matmul_product(problem);
  if (!product || product->channels == 0 || product->channels % 4 != 0 || product->pixel_stride % 4 != 0)
    return std::nullopt;
  const Operand* bias = problem.input(Conv::bias);
  const bool aligned = y.alignment == 16 && std::ranges::all_of(problem.inputs, [](const auto& input) {
                         return !input || input->alignment == 16;
                       });
  const bool fits = aligned && problem.inputs[Conv::w]->constant &&
                    (bias == nullptr || is_row_major(bias->shape, bias->layout));
  return fits ? product : std::nullopt;
}

struct Tiling {
  int64_t m, n, split, stages;

  int64_t blocks(const Product& product) const {
    return ceil_div(product.m, m) * ceil_div(product.n, n) * split;
  }
  int64_t slices(const Product& product) const { return ceil_div(product.slices(), split); }
  int64_t stage_bytes() const { return (m + n) * 128; }
  /// The ring, and later in its place the tile of sums.
  int64_t shared_bytes(const Product& product) const {
    return std::max(std::min(stages, slices(product)) * stage_bytes(), m * (n + 8) * 4);
  }

  /// Nanoseconds, from a least-squares fit to the layers of common models on an H100. Only the order among
  /// tilings matters. Blocks that share a multiprocessor take turns at reading and finishing, and hide each
  /// other's waits. Large clusters leave some multiprocessors unused.
  double cost(const Product& product, const Target& target) const {
    const double busy = 1.23 * static_cast<double>(slices(product) * (m + n)) +
                        (split == 1 ? 0.14 : 0.2) * static_cast<double>(m * n);
    const double waiting =
        static_cast<double>(slices(product)) * (47 + 0.73 * static_cast<double>(n)) + (split == 1 ? 0 : 1500);
    const int64_t turns =
        ceil_div(blocks(product), split <= 2 ? target.multiprocessors : target.multiprocessors * 10 / 11);
    const int64_t resident = std::clamp<int64_t>(target.shared_bytes / shared_bytes(product), 1, 4);
    return static_cast<double>(turns) * busy + static_cast<double>(ceil_div(turns, resident)) * waiting;
  }
};

std::vector<Tiling> ranked_tilings(const Product& product, const LayerKnobs& knobs, const Target& target) {
  std::vector<Tiling> tilings;
  for (const int64_t split : choices(knobs.number(knobs::wgmma_split), {1, 2, 4, 8})) {
    if (split > 1 && product.slices() < 2 * split && !knobs.number(knobs::wgmma_split)) break;
    for (const int64_t m : {64, 128}) {
      for (const int64_t n : {16, 32, 48, 64, 96, 128, 192}) {
        Tiling tiling{m, n, split};
        // Two blocks fit a multiprocessor, be they of this kernel or of the next; three, if there are that
        // many.
        const bool crowded = tiling.blocks(product) > int64_t{target.multiprocessors} * 2;
        const int64_t room = (target.shared_bytes / (crowded ? 3 : 2) - 1024) / tiling.stage_bytes();
        tiling.stages = std::min(std::clamp<int64_t>(room, 3, most_stages), tiling.slices(product) + 1);
        tilings.push_back(tiling);
        if (n >= product.n) break;
      }
      if (m >= product.m) break;
    }
  }
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return tiling.cost(product, target); });
  tilings.resize(std::min(tilings.size(), offered_tilings));
  return tilings;
}

/// wgmma names each of its sums, so its text depends on the tile's width.
std::string multiply_add_text(DType type, int64_t tile_n) {
  std::vector<std::string> places;
  std::vector<std::string> operands;
  for (int64_t i = 0; i < tile_n / 2; ++i) {
    places.push_back(fmt::format("%{}", i));
    operands.push_back(fmt::format("\"+f\"(sums[{}])", i));
  }
  return fmt::format(
      R"(asm volatile("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, %{3}, %{4}, 1, 1, 1, 0, 0;")"
      R"( : {5} : "l"(a), "l"(b)))",
      tile_n, name_of(type), fmt::join(places, ", "), tile_n / 2, tile_n / 2 + 1, fmt::join(operands, ", "));
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Product> product = product_of(problem, target);
  if (!product) return Offer::decline(std::string(needs));
  if (!knobs.on(knobs::wgmma)) return Offer::decline("knob wgmma is off");
  const Tactic base = generated_tactic(wgmma_generator.name, problem, knobs, target);
  Offer made;
  for (const Tiling& tiling : ranked_tilings(*product, knobs, target)) {
    add_candidate(made, base,
                  {{"m", tiling.m}, {"n", tiling.n}, {"split", tiling.split}, {"stages", tiling.stages}},
                  tiling.split == 1 ? "implicit GEMM on tensor cores"
                                    : "implicit GEMM on tensor cores, split along K in a cluster");
  }
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<Product> product = product_of(problem, target);
  if (!product) refuse(tactic, needs);
  const Tiling tiling{power_setting(tactic, "m", 64, 128), tactic.get("n"),
                      power_setting(tactic, "split", 1, 8), tactic.get("stages")};
  if (tiling.n < 16 || tiling.n > 256 || tiling.n % 16 != 0)
    refuse(tactic, "'n' must be a multiple of 16, up to 256");
  if (tiling.stages < 2 || tiling.stages > most_stages) refuse(tactic, "'stages' must be from 2 to 8");
  if (tiling.shared_bytes(*product) > target.shared_bytes)
    refuse(tactic, "it needs more shared memory than the device has");

  Source source(problem, tactic, target);
  const auto plane = [&](std::string_view name, const Shape& values) {
    source.constant(fmt::format("{}H", name), values[0]);
    source.constant(fmt::format("{}W", name), values[1]);
  };
  plane("I", product->input);
  plane("O", product->output);
  plane("K", product->kernel);
  plane("STRIDE_", product->strides);
  plane("DILATION_", product->dilations);
  plane("PAD_", product->pads);
  source.constant("PADDED", product->padded ? 1 : 0);
  source.constant("M", product->m);
  source.constant("N", product->n);
  source.constant("C", product->channels);
  source.constant("PIXEL", product->pixel_stride);
  source.constant("CHUNK", vector_within(vector_within(8, product->channels), product->pixel_stride));
  source.constant("V", vector_within(8, product->n));
  source.constant("TILE_N", tiling.n);
  source.constant("SPLIT", tiling.split);
  source.constant("STAGES", tiling.stages);
  source.define("MULTIPLY_ADD(sums, a, b)", multiply_add_text(problem.outputs[0].type, tiling.n));
  source.bind_input("x", Conv::x);
  source.bind_input("w", Conv::w);
  source.bind_input("bias", Conv::bias);
  source.bind_input("residual", Conv::residual);
  source.bind_output("y");
  source.activation(Epilogue::of(problem).activation);
  source.append(kernel_file("tensor_core"));
  Stage stage = source.finish(kernel_file("wgmma"), tiling.blocks(*product) / tiling.split, tiling.m * 2);
  stage.blocks_y = tiling.split;
  stage.clustered = tiling.split > 1;
  stage.shared_bytes = tiling.shared_bytes(*product);
  return {{std::move(stage)}, product->packings};
}

}  // namespace

const Generator wgmma_generator{"wgmma", offer, generate};

}  // namespace ridgeline::cuda
