// kernels/tma.cuh with kernels/tma_patches.cuh.

#include <algorithm>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/persistent.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t offered_tilings = 6;
constexpr int64_t most_rows = 512;
/// The accelerator's longest side of a box.
constexpr int64_t longest_side = 256;
/// The most steps of 32 bytes that one stage has a warpgroup start. They are all written out.
constexpr int64_t most_steps = 128;

constexpr std::string_view needs =
    "it is for what 'tma' takes of convolutions with several taps and no strides";

std::optional<Fetched> fetched_in_patches(const Problem& problem, const Target& target) {
  std::optional<Fetched> product = Fetched::of(problem, target);
  return product && product->taps() > 1 && element_count(product->strides) == 1 ? product : std::nullopt;
}

/// A tile's pixels, and the patch under them. Each Shape is along the batch, depth, height and width.
struct Box {
  Shape bricks, brick, patch;
  int64_t pieces = 1;

  Box(const Fetched& product, Shape counts)
      : bricks(std::move(counts)), brick(product.axes == 1 ? Shape{1, 1, 1, 64} : Shape{1, 1, 8, 8}) {
    for (size_t i = 0; i < 4; ++i)
      patch.push_back(bricks[i] * brick[i] +
                      (i == 0 ? 0 : (product.kernel[i - 1] - 1) * product.dilations[i - 1]));
    if (patch[3] > longest_side && patch[3] == rows()) {
      pieces = ceil_div(patch[3], longest_side);
      patch[3] = round_up(patch[3], 8 * pieces);
    }
  }

  int64_t rows() const { return element_count(patch); }
  bool fits() const { return std::max({patch[1], patch[2], patch[3] / pieces}) <= longest_side; }
  int64_t bytes(const Fetched& product) const { return round_up(rows() * product.span, 1024); }
  /// Small patches are used up quickly, so more of them must be on their way.
  int64_t stages(const Fetched& product) const {
    return std::clamp<int64_t>((96 << 10) / bytes(product), 2, 4);
  }

  void cut(PersistentTiling& tiling, const Fetched& product) const {
    tiling.row_tiles = ceil_div(product.images(), bricks[0]);
    for (size_t i = 1; i < 4; ++i) tiling.row_tiles *= ceil_div(product.output[i - 1], bricks[i] * brick[i]);
    tiling.patch_bytes = stages(product) * (bytes(product) + 16);
  }
};

/// Every way to lay out that many bricks.
std::vector<Shape> brick_counts(const Fetched& product, int64_t count) {
  std::vector<Shape> all;
  for (int64_t w = count; w >= 1; w /= 2) {
    for (int64_t h = product.axes == 1 ? 1 : count / w; h >= 1; h /= 2) {
      for (int64_t d = product.axes < 3 ? 1 : count / (w * h); d >= 1; d /= 2)
        all.push_back({count / (w * h * d), d, h, w});
    }
  }
  return all;
}

/// Whether each run of `depth` taps has the same form: part of a line of the window, or whole lines or
/// planes.
bool cuts_window(const Fetched& product, int64_t depth) {
  int64_t inner = 1;
  for (size_t axis = 3; axis-- > 0; inner *= product.kernel[axis]) {
    if (depth >= inner && depth % inner == 0 && product.kernel[axis] % (depth / inner) == 0) return true;
  }
  return false;
}

bool keeps_weights(const PersistentTiling& tiling, const Fetched& product) {
  return product.groups == 1 && product.n <= tiling.n && tiling.stages * tiling.depth == product.spans;
}

/// A span takes as long as its GEMM, its bytes, the accelerator's rows or its share of a stage's barriers do.
/// With few columns, reading the pixels from shared memory takes longer than the GEMM.
double cost_of(const PersistentTiling& tiling, const Box& box, const Fetched& product, const Target& target) {
  const double rows = static_cast<double>(box.rows()) / static_cast<double>(product.taps());
  const auto weights = static_cast<double>(keeps_weights(tiling, product) ? 0 : tiling.fetched_columns());
  const auto span = static_cast<double>(product.span), depth = static_cast<double>(tiling.depth);
  const double multiplying = 0.95 * tiling.multiplying_ns(product, std::max(tiling.n, 32 + tiling.n / 2));
  const double span_ns =
      std::max({multiplying + 10 / depth, 200 / depth, span * (rows + weights) / 60, rows * 2});
  // A shallow ring stalls, and its first stage is late.
  const bool shallow = tiling.stages < 3 && !keeps_weights(tiling, product);
  const double first_ns =
      (static_cast<double>(box.bytes(product)) + depth * span * static_cast<double>(tiling.n) / 4) / 50;
  return tiling.cost(product, target, span_ns * (shallow ? 1.1 : 1)) + first_ns;
}

/// The best way to stage its weights: all kept in shared memory, or streamed.
std::optional<PersistentTiling> with_stages(PersistentTiling tiling, const Box& box, const Fetched& product,
                                            const LayerKnobs& knobs, const Target& target) {
  std::optional<PersistentTiling> best;
  const int64_t deepest = most_steps / (product.span / 32 * ceil_div(tiling.m * tiling.teams, 128));
  for (tiling.depth = 1; tiling.depth <= std::min(product.taps(), deepest); ++tiling.depth) {
    if (!cuts_window(product, tiling.depth) || !tiling.choose_stages(product, knobs, target)) continue;
    PersistentTiling keeping = tiling;
    keeping.stages = product.spans / tiling.depth;
    if (keeping.stages <= tiling.stages && keeps_weights(keeping, product)) tiling.stages = keeping.stages;
    tiling.ns = cost_of(tiling, box, product, target);
    if (!best || tiling.ns < best->ns) best = tiling;
  }
  return best;
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Fetched> product = fetched_in_patches(problem, target);
  if (!product) return Offer::decline(std::string(needs));
  if (!knobs.on(knobs::tma) || !knobs.on(knobs::tma_patches))
    return Offer::decline("knob tma or tma_patches is off");

  using Choice = std::pair<PersistentTiling, Shape>;
  const auto ns_of = [](const Choice& choice) { return choice.first.ns; };
  std::vector<Choice> best;
  for (const PersistentTiling& plain :
       PersistentTiling::all(*product, knobs, {64, 128, 256, most_rows}, serves_open_sizes(problem, knobs))) {
    std::vector<Choice> forms;
    for (const Shape& bricks : brick_counts(*product, plain.m / 64)) {
      const Box box(*product, bricks);
      PersistentTiling tiling = plain;
      box.cut(tiling, *product);
      if (!box.fits()) continue;
      if (const auto staged = with_stages(tiling, box, *product, knobs, target))
        forms.emplace_back(*staged, bricks);
    }
    if (!forms.empty()) best.push_back(std::ranges::min(forms, {}, ns_of));
  }
  std::ranges::stable_sort(best, {}, ns_of);
  best.resize(std::min(best.size(), offered_tilings));

  const Tactic base = persistent_tactic(patch_generator.name, problem, knobs, target);
  Offer made{.reason = "no patch fits shared memory"};
  for (const auto& [tiling, bricks] : best) {
    add_candidate(made, tiling.tactic(base),
                  {{"taps", tiling.depth}, {"deep", bricks[1]}, {"high", bricks[2]}, {"wide", bricks[3]}},
                  "persistent implicit GEMM on patches of the image", tiling.ns * 1e-6);
  }
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Fetched> product = fetched_in_patches(problem, target);
  if (!product) refuse(tactic, needs);
  PersistentTiling tiling = PersistentTiling::of(tactic, most_rows);
  tiling.depth = tactic.get("taps");
  if (!cuts_window(*product, tiling.depth)) refuse(tactic, "'taps' does not cut the window evenly");
  Shape bricks{tiling.m / 64};
  for (const char* side : {"deep", "high", "wide"}) {
    bricks.push_back(power_setting(tactic, side, 1, bricks[0]));
    bricks[0] /= bricks.back();
  }
  const Box box(*product, bricks);
  if (!box.fits()) refuse(tactic, "its patch is too large");
  box.cut(tiling, *product);

  Source source = product->start(problem, tactic, target);
  source.define("PATCHES", "1");
  for (size_t i = 0; i < 4; ++i) {
    const std::string_view axis = std::string_view("NDHW").substr(i, 1);
    source.constant(text("BRICKS_", axis), bricks[i]);
    source.constant(text("PATCH_", axis), box.patch[i]);
  }
  source.constant("BRICK_H", box.brick[2]);
  source.constant("PIECES", box.pieces);
  source.constant("PATCH_STAGES", box.stages(*product));
  TensorMap map = product->images_map(3);
  map.box = {product->span, box.patch[3] / box.pieces, box.patch[2], box.patch[1], box.patch[0]};
  source.bind_map("x_map", std::move(map));
  return tiling.finish(std::move(source), *std::move(product), problem, tactic, target);
}

}  // namespace

const Generator patch_generator{"patch", offer, generate};

}  // namespace ridgeline::cuda
