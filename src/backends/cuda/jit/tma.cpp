// kernels/tma.cuh with kernels/tma_rows.cuh.

#include <algorithm>

#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/persistent.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t offered_tilings = 12;
/// The most bytes of each row that one stage holds.
constexpr int64_t deepest_stage = 192;

/// The spatial axes of the accelerator's map, or 0 for plain rows.
size_t window_axes(const Product& product) { return !product.has_windows() ? 0 : product.axes == 3 ? 3 : 2; }

/// Where the last window starts along an axis, counted from the last pixel.
int64_t last_corner(const Product& product, size_t axis) {
  return (product.output[axis] - 1) * product.strides[axis] - product.pads[axis] - (product.input[axis] - 1);
}

std::optional<Fetched> fetched_in_rows(const Problem& problem, const Target& target) {
  std::optional<Fetched> product = Fetched::of(problem, target);
  // The accelerator has 16 bits for all the axes' corners.
  const int64_t reach = product && product->axes == 3 ? 16 : 128;
  for (size_t axis = 0; product && axis < 3; ++axis) {
    const int64_t last = last_corner(*product, axis);
    if (product->strides[axis] > 8 || product->pads[axis] > reach || last < -reach || last >= reach ||
        (product->kernel[axis] - 1) * product->dilations[axis] >= 2 * reach) {
      product.reset();
    }
  }
  return product;
}

void stage_rows(PersistentTiling& tiling, const Fetched& product) {
  for (tiling.depth = deepest_stage / product.span; product.spans % tiling.depth != 0;) --tiling.depth;
  tiling.staged_rows = tiling.m;
  tiling.row_tiles = ceil_div(product.m, tiling.m);
}

/// A span takes as long as its GEMM, its bytes or the accelerator's rows do, whichever is slowest.
double span_ns(const PersistentTiling& tiling, const Fetched& product) {
  return std::max({tiling.multiplying_ns(product, std::max<int64_t>(tiling.n, 92)),
                   static_cast<double>(product.span * (tiling.m + tiling.fetched_columns())) / 115,
                   static_cast<double>(tiling.m) * (product.span == 32 ? 2 : 1.44)});
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Fetched> product = fetched_in_rows(problem, target);
  if (!product) return Offer::decline(Fetched::needs());
  if (!knobs.on(knobs::tma)) return Offer::decline("knob tma is off");
  std::vector<PersistentTiling> tilings;
  for (PersistentTiling tiling :
       PersistentTiling::all(*product, knobs, {64, 128, 256}, serves_open_sizes(problem, knobs))) {
    stage_rows(tiling, *product);
    tiling.ns = tiling.cost(*product, target, span_ns(tiling, *product));
    if (tiling.choose_stages(*product, knobs, target)) tilings.push_back(tiling);
  }
  std::ranges::stable_sort(tilings, {}, &PersistentTiling::ns);
  tilings.resize(std::min(tilings.size(), offered_tilings));

  const Tactic base = persistent_tactic(tma_generator.name, problem, knobs, target);
  Offer made{.reason = "the knobs leave it no tile that fits"};
  made.candidates.reserve(offered_tilings);
  for (const PersistentTiling& tiling : tilings) {
    add_candidate(made, tiling.tactic(base), {}, "persistent implicit GEMM on tensor cores",
                  tiling.ns * 1e-6);
  }
  return made;
}

TensorMap map_of(const Fetched& product, int64_t rows) {
  const size_t axes = window_axes(product);
  TensorMap map = product.images_map(axes);
  map.box = {product.span, rows};
  if (axes == 0) map.sizes.back() = product.m;
  for (size_t axis = 3; axis-- > 3 - axes;) {
    map.steps.push_back(product.strides[axis]);
    map.first_corner.push_back(-product.pads[axis]);
    map.last_corner.push_back(last_corner(product, axis));
  }
  return map;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Fetched> product = fetched_in_rows(problem, target);
  if (!product) refuse(tactic, Fetched::needs());
  PersistentTiling tiling = PersistentTiling::of(tactic, 256);
  stage_rows(tiling, *product);
  Source source = product->start(problem, tactic, target);
  source.constant("WINDOW_AXES", static_cast<int64_t>(window_axes(*product)));
  source.bind_map("x_map", map_of(*product, tiling.m));
  return tiling.finish(std::move(source), *std::move(product), problem, tactic, target);
}

}  // namespace

const Generator tma_generator = with_prologue_apart<offer, generate>("tma");

}  // namespace ridgeline::cuda
