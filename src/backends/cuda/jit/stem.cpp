// kernels/stem.cuh.

#include <algorithm>
#include <bit>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/inliner.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "base/strides.h"
#include "ops/fusions/fused_stem.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t block = 256;
/// The most pixels of a patch that a thread reads ahead.
constexpr int64_t most_rounds = 12;
constexpr size_t offered_boxes = 6;
constexpr std::string_view needs = "it is for Hopper's first convolutions, with the work around them";

struct Stem {
  const Conv& conv;
  bool pools;
  /// A window of 1 x 1 if there is none.
  Pool pool;
  Shape weights, output;
  DType x;
  int64_t output_size, vectors = 0;

  static std::optional<Stem> of(const Problem& problem, const Target& target) {
    const std::optional<FusedStem> fused = target.capability == 90 ? FusedStem::of(problem.op) : std::nullopt;
    if (!fused) return std::nullopt;
    const auto& op = std::get<Composite>(problem.op);
    const int64_t image = op.body[op.main].inputs[Conv::x];
    const Types types = op.step_types(OptionalTypes(problem.inputs.begin(), problem.inputs.end()));
    const Operand& y = problem.outputs[0];
    Stem stem{*main_as<Conv>(problem.op),
              fused->pool.has_value(),
              fused->pool.value_or(Pool{.kernel = {1, 1}, .strides = {1, 1}, .pads_begin = {0, 0}}),
              problem.inputs[Conv::w]->shape,
              y.shape,
              image >= 0 ? problem.inputs[image]->type : types[Composite::result_of(image)].type,
              static_cast<int64_t>(size_of(y.type))};
    for (const size_t index : {Conv::scales, Conv::bias, Conv::output_scales, Conv::output_zero})
      stem.vectors += problem.input(index) != nullptr ? 1 : 0;
    // The padding reads the nearest pixel in vain, so there must be one.
    const auto is_empty = [](const auto& input) { return input && element_count(input->shape) == 0; };
    if (std::ranges::any_of(problem.inputs, is_empty)) return std::nullopt;
    const bool fits = FusedStem::takes(stem.conv, stem.weights) && stem.weights[1] == FusedStem::channels &&
                      (!stem.pools || FusedStem::takes(stem.pool, y.type, y.shape[1])) && y.alignment == 16 &&
                      is_channels_last(y.shape, y.layout);
    return fits ? std::optional(stem) : std::nullopt;
  }

  int64_t size() const { return static_cast<int64_t>(size_of(x)); }
  int64_t run() const {
    return vector_within(
        std::min(16 / output_size, std::max<int64_t>(std::bit_floor<uint64_t>(weights[0] / 4), 4)),
        weights[0]);
  }
  int64_t columns() const { return round_up(weights[0], 4 * run()); }
  int64_t steps() const { return ceil_div(weights[2] * ceil_div(weights[3] * size(), 4), 2); }
};

/// What a block makes at a time.
struct Box {
  Shape sides;
  int64_t count, tile = 1, patch = 1;
  int64_t patch_at, results_at, vectors_at, shared_bytes;

  Box(const Stem& stem, int64_t height, int64_t width) : sides{height, width}, count(stem.output[0]) {
    for (const size_t i : {0, 1}) {
      const int64_t side = (sides[i] - 1) * stem.pool.strides[i] + stem.pool.kernel[i];
      count *= ceil_div(stem.output[2 + i], sides[i]);
      tile *= side;
      patch *= (side - 1) * stem.conv.strides[i] + stem.weights[2 + i];
    }
    patch_at = stem.steps() * stem.columns() * 32;
    results_at = patch_at + round_up(patch * FusedStem::channels * stem.size() + 16, 16);
    vectors_at =
        results_at + (stem.pools ? tile * (round_up(stem.weights[0] * stem.output_size, 32) + 16) : 0);
    shared_bytes = vectors_at + 4 * stem.vectors * stem.columns();
  }

  /// How many blocks share a multiprocessor. Registers allow two.
  int64_t resident(const Target& target) const {
    return std::min<int64_t>(target.shared_bytes / (shared_bytes + 1024), 2);
  }
  bool fits(const Target& target) const { return patch <= most_rounds * block && resident(target) > 0; }
  int64_t blocks(const Target& target) const {
    return std::min(count, resident(target) * target.multiprocessors);
  }

  /// About how many cycles it takes. Two blocks hide each other's waits.
  double cost(const Stem& stem, const Target& target) const {
    const int64_t each =
        250 + ceil_div(patch, block) * 90 +
        ceil_div(tile, block / 2) * (100 + stem.steps() * (8 + stem.columns()) + 6 * stem.columns());
    const int64_t turns = ceil_div(count, target.multiprocessors);
    return static_cast<double>(turns * each + (resident(target) == 1 ? turns : 1) * (each + 1000));
  }
};

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Stem> stem = Stem::of(problem, target);
  if (!stem) return Offer::decline(std::string(needs));
  std::vector<std::pair<double, Shape>> ranked;
  for (const int64_t width : {32, 28, 16, 14, 8, 7, 64, 56, 4}) {
    for (const int64_t height : {16, 14, 8, 7, 4, 2}) {
      if (const Box box(*stem, height, width); box.fits(target))
        ranked.emplace_back(box.cost(*stem, target), box.sides);
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  ranked.resize(std::min(ranked.size(), offered_boxes));
  const Tactic base = generated_tactic(stem_generator.name, problem, knobs, target);
  Offer made{.reason = "no patch fits shared memory"};
  for (const auto& [cost, sides] : ranked)
    add_candidate(made, base, {{"high", sides[0]}, {"wide", sides[1]}},
                  "patches of the image on tensor cores");
  return made;
}

/// Defines PIXELS, and the sides of the images.
void define_pixels(Source& source, const Problem& problem) {
  const auto& op = std::get<Composite>(problem.op);
  const int64_t image = op.body[op.main].inputs[Conv::x];
  Inliner inliner(source, problem);
  inliner.hold_operands(0);
  for (int64_t channel = 0; channel < FusedStem::channels; ++channel) {
    const std::string value = inliner.value(image, {{"image", text(channel), "row", "column"}}).at("0");
    inliner.emit("to[", channel, "] = ", value, ";\n");
  }
  const Inliner::Code code = inliner.take();
  source.constant("HELD_WORDS", std::max<int64_t>(code.words, 1));
  constexpr std::string_view head = "[=](uidx image, uidx row, uidx column, ";
  source.define("PIXELS", on_one_line(text("branches_of(", head, "u32* held) {", code.held, "}, ", head,
                                           "const u32* held, Wide<x_t>* to) {", code.main, "})")));
  const Extents output = sizes_of(problem.outputs[0]);
  source.size("IMAGES", output[0]);
  for (const auto& [name, sizes] : {std::pair("I", &inliner.sizes(image)),
                                    {"O", &inliner.sizes(Composite::result_of(op.main))},
                                    {"Y", &output}}) {
    source.size(text(name, "H"), (*sizes)[2]);
    source.size(text(name, "W"), (*sizes)[3]);
  }
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<Stem> stem = Stem::of(problem, target);
  if (!stem) refuse(tactic, needs);
  const int64_t height = tactic.get("high"), width = tactic.get("wide");
  if (std::min(height, width) < 1 || std::max(height, width) > block)
    refuse(tactic, "its box has no such sides");
  const Box box(*stem, height, width);
  if (!box.fits(target)) refuse(tactic, "its box is too large");

  Source source(problem, tactic, target);
  source.share_multiprocessor(2);
  const auto height_and_width = [&](std::string_view name, const Shape& values) {
    source.constant(text(name, "H"), values.end()[-2]);
    source.constant(text(name, "W"), values.back());
  };
  height_and_width("K", stem->weights);
  height_and_width("STRIDE_", stem->conv.strides);
  height_and_width("PAD_", stem->conv.pads_begin);
  height_and_width("POOL_", stem->pool.kernel);
  height_and_width("POOL_STRIDE_", stem->pool.strides);
  height_and_width("POOL_PAD_", stem->pool.pads_begin);
  height_and_width("BOX_", box.sides);
  source.constant("POOLS", stem->pools ? 1 : 0);
  source.constant("N", stem->weights[0]);
  source.constant("TILE_N", stem->columns());
  source.constant("V", stem->run());
  source.constant("PATCH_AT", box.patch_at);
  source.constant("RESULTS_AT", box.results_at);
  source.constant("VECTORS_AT", box.vectors_at);
  source.append("using x_t = ", name_of(stem->x), ";\nusing sum_t = ", is_float(stem->x) ? "f32" : "i32",
                ";\n");
  bind_product(source, problem);
  define_pixels(source, problem);
  declare_wgmma(source, {stem->x, problem.inputs[Conv::w]->type}, stem->columns(),
                Operands::left_in_registers);
  Stage stage = source.finish(kernel_file("stem"), box.blocks(target), block);
  stage.shared_bytes = box.shared_bytes;
  return Recipe::of(std::move(stage), {{Conv::w, {channels_last_order(4)}}});
}

}  // namespace

const Generator stem_generator{"stem", offer, generate};

}  // namespace ridgeline::cuda
