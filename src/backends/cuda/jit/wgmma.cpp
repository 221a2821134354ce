// kernels/wgmma.cuh, with Hopper's instructions (wgmma), with those of any GPU (mma), or in plain FP32 (fma).

#include <algorithm>

#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/packed.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/tensor_cores.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t offered_tilings = 8;
constexpr int64_t most_stages = 8;

int64_t slices_of(const Product& product) {
  return ceil_div(product.channels * product.taps() * product.size, 128);
}

struct Tiling {
  int64_t m, n, split, stages;
  /// Its `cost`, once it is ranked.
  double ns = 0;

  int64_t blocks(const Product& product) const {
    return ceil_div(product.m, m) * product.groups * ceil_div(product.n, n) * split;
  }
  int64_t slices(const Product& product) const { return ceil_div(slices_of(product), split); }
  int64_t stage_bytes() const { return (m + n) * 128; }
  /// The ring, and later in its place the tile of sums. The vectors follow.
  int64_t ring_bytes(const Product& product) const {
    return std::max(std::min(stages, slices(product)) * stage_bytes(), m * (n + 8) * 4);
  }
  int64_t shared_bytes(const Product& product) const { return ring_bytes(product) + product.vectors * n * 4; }

  /// Nanoseconds, from a least-squares fit to the layers of common models on an H100. Blocks that share a
  /// multiprocessor take turns at reading and finishing, and hide each other's waits. Large clusters leave
  /// some multiprocessors unused.
  double cost(const Product& product, const Target& target) const {
    const double slice = product.tensor_cores ? 1.23 * static_cast<double>(m + (product.unpacks ? 2 * n : n))
                                              : 0.19 * static_cast<double>(m * (n + 24));
    const double busy =
        static_cast<double>(slices(product)) * slice + (split == 1 ? 0.14 : 0.2) * static_cast<double>(m * n);
    const double waiting =
        static_cast<double>(slices(product)) * (47 + 0.73 * static_cast<double>(n)) + (split == 1 ? 0 : 1500);
    // Without tensor cores, one block alone on a multiprocessor was measured to take as long as two.
    const int64_t turns = std::max<int64_t>(
        ceil_div(blocks(product), split <= 2 ? target.multiprocessors : target.multiprocessors * 10 / 11),
        product.tensor_cores ? 1 : 2);
    const int64_t resident = std::clamp<int64_t>(target.shared_bytes / shared_bytes(product), 1, 4);
    return 1500 + static_cast<double>(turns) * busy +
           static_cast<double>(ceil_div(turns, resident)) * waiting;
  }
};

std::vector<Tiling> ranked_tilings(const Product& product, const LayerKnobs& knobs, const Target& target,
                                   bool clusters) {
  std::vector<Tiling> tilings;
  for (const int64_t split : clusters ? choices(knobs.number(knobs::wgmma_split), {1, 2, 4, 8}) : Shape{1}) {
    if (split > 1 && slices_of(product) < 2 * split && !knobs.number(knobs::wgmma_split)) break;
    for (const int64_t m : choices(knobs.number(knobs::wgmma_tile), {64, 128})) {
      for (const int64_t n : {16, 32, 48, 64, 96, 128, 192}) {
        Tiling tiling{m, n, split};
        // Two blocks fit a multiprocessor, be they of this kernel or of the next; three, if there are that
        // many.
        const bool crowded = tiling.blocks(product) > int64_t{target.multiprocessors} * 2;
        const int64_t room =
            (target.shared_bytes / (crowded ? 3 : 2) - 1024 - product.vectors * n * 4) / tiling.stage_bytes();
        tiling.stages =
            std::min(knobs.number(knobs::wgmma_stages).value_or(std::clamp<int64_t>(room, 3, most_stages)),
                     tiling.slices(product) + 1);
        if (tiling.shared_bytes(product) <= target.shared_bytes) tilings.push_back(tiling);
        if (n >= product.n || (!product.tensor_cores && n == 128)) break;
      }
      if (m >= product.m) break;
    }
  }
  for (Tiling& tiling : tilings) tiling.ns = tiling.cost(product, target);
  std::ranges::stable_sort(tilings, {}, &Tiling::ns);
  tilings.resize(std::min(tilings.size(), offered_tilings));
  return tilings;
}

/// What multiplies: the tensor cores of a warpgroup or of a warp, or each thread's own arithmetic.
enum class Unit : uint8_t { warpgroup, warp, thread };

bool suits(Unit unit, const std::optional<Product>& product, const Target& target) {
  return product && product->tensor_cores == (unit != Unit::thread) &&
         (unit != Unit::warpgroup || target.capability == 90);
}

bool has_clusters(Unit unit, const Target& target) { return unit != Unit::warp && target.capability == 90; }

std::string needs(Unit unit) {
  if (unit == Unit::thread) return "it is for the layers that 'mma' would take under TF32, in FP32";
  return fmt::format("it is for {}{}", unit == Unit::warpgroup ? "Hopper, " : "", Product::needs);
}

template <Unit unit>
Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  constexpr bool warpgroups = unit == Unit::warpgroup;
  const std::optional<Product> product = Product::of(problem);
  if (!suits(unit, product, target)) return Offer::decline(needs(unit));
  if (target.capability == 90 && unit != Unit::thread && warpgroups != knobs.on(knobs::wgmma))
    return Offer::decline(warpgroups ? "knob wgmma is off" : "knob wgmma is on");
  const Generator& own = warpgroups ? wgmma_generator : unit == Unit::warp ? mma_generator : fma_generator;
  Tactic base = shareable_tactic(own.name, problem, knobs, target);
  if (warpgroups && !knobs.on(knobs::weight_prefetch)) base.settings["cold"] = 1;
  if (shares_tiles(problem, knobs, target)) base.settings["tiled"] = 1;
  Offer made;
  made.candidates.reserve(offered_tilings);
  for (const Tiling& tiling : ranked_tilings(*product, knobs, target, has_clusters(unit, target))) {
    add_candidate(made, base,
                  {{"m", tiling.m}, {"n", tiling.n}, {"split", tiling.split}, {"stages", tiling.stages}},
                  text("implicit GEMM", unit == Unit::thread ? "" : " on tensor cores",
                       tiling.split == 1 ? "" : ", split along K in a cluster"),
                  warpgroups ? tiling.ns * 1e-6 : 0);
  }
  return made;
}

template <Unit unit>
Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Product> product = Product::of(problem);
  if (!suits(unit, product, target)) refuse(tactic, needs(unit));
  const Tiling tiling{power_setting(tactic, "m", 64, 128), tactic.get("n"),
                      power_setting(tactic, "split", 1, has_clusters(unit, target) ? 8 : 1),
                      tactic.get("stages")};
  if (tiling.n < 16 || tiling.n > 256 || tiling.n % 16 != 0)
    refuse(tactic, "'n' must be a multiple of 16, up to 256");
  if (tiling.stages < 2 || tiling.stages > most_stages) refuse(tactic, "'stages' must be from 2 to 8");
  if (tiling.shared_bytes(*product) > target.shared_bytes)
    refuse(tactic, "it needs more shared memory than the device has");

  Source source = product->start(problem, tactic, target);
  source.constant("PADDED", product->padded ? 1 : 0);
  source.size("PIXEL", product->pixel_stride);
  source.constant("CHUNK", vector_within(vector_within(16 / product->size, product->channels),
                                         product->pixel_stride.value));
  define_ending(source, problem, vector_within(8, product->n));
  if (product->unpacks) source.constant("PIECE", packed_run(bare_gemm(problem), 32));
  source.constant("TILE_N", tiling.n);
  source.constant("SPLIT", tiling.split);
  source.constant("STAGES", tiling.stages);
  source.constant("VECTORS_AT", tiling.ring_bytes(*product));
  source.constant("PREFETCH", tactic.get("cold") == 0 ? 1 : 0);
  source.define("WARPGROUPS", unit == Unit::warpgroup ? "1" : "0");
  source.define("WARPS", unit == Unit::warp ? "1" : "0");
  if (tactic.get("tiled") != 0) product->packings = read_tiles(source, product, tactic);
  if (unit == Unit::warpgroup) declare_wgmma(source, product->factors, tiling.n);
  Stage stage = source.finish(kernel_file("wgmma"), tiling.blocks(*product) / tiling.split, tiling.m * 2);
  stage.blocks_y = tiling.split;
  stage.clustered = tiling.split > 1;
  stage.shared_bytes = tiling.shared_bytes(*product);
  return Recipe::of(std::move(stage), std::move(product->packings));
}

}  // namespace

const Generator wgmma_generator =
    with_prologue_apart<offer<Unit::warpgroup>, generate<Unit::warpgroup>>("wgmma");
const Generator mma_generator = with_prologue_apart<offer<Unit::warp>, generate<Unit::warp>>("mma");
const Generator fma_generator = with_prologue_apart<offer<Unit::thread>, generate<Unit::thread>>("fma");

}  // namespace ridgeline::cuda
