#include "backends/cuda/jit/persistent.h"

#include <fmt/format.h>

#include <limits>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/tensor_cores.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

/// Larger weights would push each other out of the L2 cache before they are used.
constexpr int64_t most_prefetched = int64_t{16} << 20;
/// The registers that a thread has for sums and residual: if its block takes them from the fetching warps,
/// and if not.
constexpr int64_t most_held = 192, most_held_unshared = 96;

}  // namespace

std::optional<Fetched> Fetched::of(const Problem& problem, const Target& target) {
  std::optional<Product> product = target.capability == 90 ? Product::of(problem) : std::nullopt;
  if (!product || !product->suits_tiles() || product->pixel_stride.value * product->size % 16 != 0 ||
      product->pixel_stride.value < product->groups * product->channels ||
      product->m >= std::numeric_limits<int32_t>::max() / 2) {
    return std::nullopt;
  }
  return Fetched{*std::move(product)};
}

std::string Fetched::needs() {
  return fmt::format(
      "it is for Hopper, {}, with pixels of a multiple of 16 bytes and an even number of outputs",
      Product::needs);
}

TensorMap Fetched::images_map(size_t axes) const {
  TensorMap map{Slot::input(Conv::x), {groups * channels * size}, {pixel_stride.value * size}};
  for (size_t i = 1; i <= axes; ++i) {
    map.sizes.push_back(input[input.size() - i]);
    map.strides.push_back(map.strides.back() * map.sizes.back());
  }
  map.sizes.push_back(images());
  return map;
}

PersistentTiling PersistentTiling::of(const Tactic& tactic, int64_t most_rows) {
  const PersistentTiling tiling{power_setting(tactic, "m", 64, most_rows), tactic.get("n"),
                                power_setting(tactic, "teams", 1, 2), tactic.get("stages"),
                                tactic.get("pairs") != 0 ? 2 : 1};
  if (tiling.n < 32 || tiling.n > 256 || tiling.n % 32 != 0)
    refuse(tactic, "'n' must be a multiple of 32, up to 256");
  if (tiling.stages < 1 || tiling.stages > most_stages) refuse(tactic, "'stages' must be from 1 to 12");
  return tiling;
}

Tactic PersistentTiling::tactic(Tactic base) const {
  base.settings.insert({{"m", m}, {"n", n}, {"teams", teams}, {"stages", stages}});
  if (sharers > 1) base.settings["pairs"] = 1;
  return base;
}

std::vector<PersistentTiling> PersistentTiling::all(const Fetched& product, const LayerKnobs& knobs,
                                                    const Shape& rows, bool one_packing) {
  const int64_t sharers = knobs.on(knobs::tma_pairs) ? 2 : 1;
  std::vector<PersistentTiling> tilings;
  for (const int64_t teams : choices(knobs.number(knobs::tma_teams), {1, 2})) {
    for (const int64_t m : choices(knobs.number(knobs::tma_tile), rows)) {
      for (const int64_t n : {32, 64, 96, 128, 160, 192, 224, 256}) {
        if (one_packing && product.tiles(n).run != product.tiles().run) continue;
        if (const PersistentTiling tiling{m, n, teams, 0, sharers}; tiling.held(product) <= most_held)
          tilings.push_back(tiling);
        if (n >= knobs.number(knobs::tma_columns).value_or(n + 1) || n >= product.n) break;
      }
      if (m >= product.m) break;
    }
  }
  return tilings;
}

int64_t PersistentTiling::room(const Fetched& product, const Target& target) const {
  return (target.shared_bytes - other_bytes(product)) / stage_bytes(product);
}

bool PersistentTiling::choose_stages(const Fetched& product, const LayerKnobs& knobs, const Target& target) {
  const int64_t turns = ceil_div(tiles(product), blocks(product, target));
  stages = std::min({room(product, target), knobs.number(knobs::tma_stages).value_or(most_stages),
                     std::max(turns * product.spans / depth, fewest_stages(product))});
  const bool idle_team = teams == 2 && turns == 1;
  return stages >= fewest_stages(product) && (!idle_team || knobs.number(knobs::tma_teams));
}

double PersistentTiling::multiplying_ns(const Fetched& product, int64_t columns) const {
  return static_cast<double>(product.span * m * columns) / 5800;
}

double PersistentTiling::cost(const Fetched& product, const Target& target, double span_ns) const {
  const auto turns = static_cast<double>(ceil_div(tiles(product), blocks(product, target)));
  const double multiplying = 205 + static_cast<double>(product.spans) * span_ns;
  const double finishing =
      40 + 0.9 * static_cast<double>(sums()) *
               (product.finishing +
                instructions_a_byte * static_cast<double>(product.output_size + product.residual_size));
  const double each =
      teams == 2 ? std::max(multiplying, (multiplying + finishing) / 2) : multiplying + finishing;
  return 800 + (turns - 1) * each + multiplying + finishing;
}

Recipe PersistentTiling::finish(Source source, Fetched product, const Problem& problem, const Tactic& tactic,
                                const Target& target) const {
  if (held(product) > most_held) refuse(tactic, "its tile needs more registers than a thread has");
  if (stages < fewest_stages(product)) refuse(tactic, "it needs two stages");
  if (stages > room(product, target)) refuse(tactic, "it needs more shared memory than the device has");
  const PackedTiles packed = product.tiles(n);
  product.packings[Conv::w].tiles = packed;
  const bool prefetches =
      tactic.get("cold") == 0 && packed.rows() * product.spans * product.span <= most_prefetched;
  const int64_t shared_bytes = stages * stage_bytes(product) + other_bytes(product);
  source.constant("SPAN", product.span);
  source.constant("DEPTH", depth);
  source.constant("PACKED_N", packed.group_rows());
  define_ending(source, problem, packed.run);
  source.constant("TILE_M", m);
  source.constant("TILE_N", n);
  source.constant("TEAMS", teams);
  source.constant("STAGES", stages);
  source.constant("SHARERS", sharers);
  source.constant("SHARED_BYTES", shared_bytes);
  source.shared_size("BLOCKS", {blocks(product, target), problem.outputs[0].open != 0});
  source.constant("PREFETCH", prefetches ? 1 : 0);
  declare_wgmma(source, product.factors, n);
  const int64_t threads =
      warpgroups() == 2 && held(product) > most_held_unshared ? 384 : warpgroups() * 128 + 64;
  Stage stage = source.finish(kernel_file("tma"), blocks(product, target), threads);
  stage.shared_bytes = shared_bytes, stage.blocks_y = sharers, stage.clustered = sharers > 1;
  return Recipe::of(std::move(stage), std::move(product.packings));
}

Tactic persistent_tactic(std::string_view provider, const Problem& problem, const LayerKnobs& knobs,
                         const Target& target) {
  Tactic tactic = shareable_tactic(provider, problem, knobs, target);
  if (!knobs.on(knobs::weight_prefetch)) tactic.settings["cold"] = 1;
  return tactic;
}

}  // namespace ridgeline::cuda
