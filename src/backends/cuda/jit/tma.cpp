#include <algorithm>
#include <limits>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t offered_tilings = 12;
constexpr int64_t most_stages = 12;
/// The most bytes of each row that one stage holds.
constexpr int64_t deepest_stage = 192;
/// Larger weights would push each other out of the L2 cache before they are used.
constexpr int64_t most_prefetched = int64_t{16} << 20;
/// The registers that a thread has for sums and residual: if its block takes them from the fetching warps,
/// and if not.
constexpr int64_t most_held = 192, most_held_unshared = 96;

/// A Product with the spans that its channels are fetched in.
struct Fetched : Product {
  int64_t span = tiles().span, spans = taps() * ceil_div(channels * size, span), depth = 1;

  explicit Fetched(Product product) : Product(std::move(product)) {
    for (depth = deepest_stage / span; spans % depth != 0;) --depth;
  }

  /// Where the last window starts along an axis, counted from the last pixel.
  int64_t last_corner(size_t axis) const {
    return (output[axis] - 1) * strides[axis] - pads[axis] - (input[axis] - 1);
  }

  bool fits_the_accelerator() const {
    const auto fits = [&](size_t axis) {
      return strides[axis] <= 8 && pads[axis] <= 128 && last_corner(axis) >= -128 &&
             last_corner(axis) < 128 && (kernel[axis] - 1) * dilations[axis] < 256;
    };
    return suits_tiles() && pixel_stride.value * size % 16 == 0 && pixel_stride.value >= channels &&
           m < std::numeric_limits<int32_t>::max() / 2 && fits(0) && fits(1);
  }
};

std::optional<Fetched> fetched(const Problem& problem, const Target& target) {
  std::optional<Product> product = target.capability == 90 ? Product::of(problem) : std::nullopt;
  if (!product) return std::nullopt;
  Fetched made(*std::move(product));
  return made.fits_the_accelerator() ? std::optional(std::move(made)) : std::nullopt;
}

std::string needs() {
  return fmt::format(
      "it is for Hopper, {}, with pixels of a multiple of 16 bytes and an even number of outputs",
      Product::needs);
}

struct Tiling {
  int64_t m, n, teams, stages;
  /// Its `cost`, once it is ranked.
  double ns = 0;

  int64_t groups() const { return teams == 2 || m > 64 ? 2 : 1; }
  /// How many sums a thread holds, and how many registers those take with their residual.
  int64_t sums() const { return m * teams / groups() * n / 128; }
  int64_t held(const Fetched& product) const { return sums() + sums() * product.residual_size / 4; }
  int64_t threads(const Fetched& product) const {
    return groups() == 2 && held(product) > most_held_unshared ? 384 : groups() * 128 + 64;
  }
  int64_t tiles(const Fetched& product) const { return ceil_div(product.m, m) * ceil_div(product.n, n); }
  int64_t blocks(const Fetched& product, const Target& target) const {
    return std::min<int64_t>(tiles(product), target.multiprocessors);
  }
  int64_t stage_bytes(const Fetched& product) const { return (m + n) * product.depth * product.span + 16; }
  int64_t shared_bytes(const Fetched& product) const {
    return stages * stage_bytes(product) + 2 * teams * product.vectors * n * 4;
  }

  /// Nanoseconds, from a least-squares fit on an H100. A span takes as long as its products, its bytes or the
  /// accelerator's rows do, whichever is slowest.
  double cost(const Fetched& product, const Target& target) const {
    const auto turns = static_cast<double>(ceil_div(tiles(product), blocks(product, target)));
    const auto span = static_cast<double>(product.span), rows = static_cast<double>(m),
               columns = static_cast<double>(n);
    const double multiplying =
        205 + static_cast<double>(product.spans) *
                  std::max({span * rows * std::max(columns, 92.0) / 5800, span * (rows + columns) / 115,
                            rows * (product.span == 32 ? 2 : 1.44)});
    const double finishing =
        40 + 0.9 * static_cast<double>(sums()) *
                 (product.finishing + 7.7 * static_cast<double>(product.output_size + product.residual_size));
    const double each =
        teams == 2 ? std::max(multiplying, (multiplying + finishing) / 2) : multiplying + finishing;
    return 800 + (turns - 1) * each + multiplying + finishing;
  }
};

/// As many stages as fit, or as the block will ever fill.
void choose_stages(Tiling& tiling, const Fetched& product, const LayerKnobs& knobs, const Target& target) {
  const int64_t room = (target.shared_bytes - tiling.shared_bytes(product)) / tiling.stage_bytes(product);
  const int64_t turns = ceil_div(tiling.tiles(product), tiling.blocks(product, target));
  tiling.stages = std::min({room, knobs.number(knobs::tma_stages).value_or(most_stages),
                            std::max<int64_t>(turns * product.spans / product.depth, 2)});
}

/// With `one_packing`, only those that want the weights as the widest do.
std::vector<Tiling> ranked_tilings(const Fetched& product, const LayerKnobs& knobs, const Target& target,
                                   bool one_packing) {
  std::vector<Tiling> tilings;
  for (const int64_t teams : choices(knobs.number(knobs::tma_teams), {1, 2})) {
    for (const int64_t m : choices(knobs.number(knobs::tma_tile), {64, 128, 256})) {
      for (const int64_t n : {32, 64, 96, 128, 192, 256}) {
        if (one_packing && product.tiles(n).run != product.tiles().run) continue;
        Tiling tiling{m, n, teams, 0};
        choose_stages(tiling, product, knobs, target);
        const bool idle_team = teams == 2 && tiling.tiles(product) == tiling.blocks(product, target);
        if (tiling.stages >= 2 && tiling.held(product) <= most_held &&
            (!idle_team || knobs.number(knobs::tma_teams)))
          tilings.push_back(tiling);
        if (n >= knobs.number(knobs::tma_columns).value_or(n + 1) || n >= product.n) break;
      }
      if (m >= product.m) break;
    }
  }
  for (Tiling& tiling : tilings) tiling.ns = tiling.cost(product, target);
  std::ranges::stable_sort(tilings, {}, &Tiling::ns);
  tilings.resize(std::min(tilings.size(), offered_tilings));
  return tilings;
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Fetched> product = fetched(problem, target);
  if (!product) return Offer::decline(needs());
  if (!knobs.on(knobs::tma)) return Offer::decline("knob tma is off");
  Tactic base = shareable_tactic(tma_generator.name, problem, knobs, target);
  if (!knobs.on(knobs::weight_prefetch)) base.settings["cold"] = 1;
  Offer made{.reason = "the knobs leave it no tile that fits"};
  made.candidates.reserve(offered_tilings);
  for (const Tiling& tiling : ranked_tilings(*product, knobs, target, serves_open_sizes(problem, knobs))) {
    add_candidate(made, base,
                  {{"m", tiling.m}, {"n", tiling.n}, {"teams", tiling.teams}, {"stages", tiling.stages}},
                  "persistent implicit GEMM on tensor cores", tiling.ns * 1e-6);
  }
  return made;
}

TensorMap map_of(const Fetched& product, int64_t rows) {
  const int64_t bytes = product.channels * product.size, pixel = product.pixel_stride.value * product.size;
  TensorMap map{Slot::input(Conv::x), {bytes, product.m}, {pixel}, product.span, rows};
  if (!product.has_windows()) return map;
  const int64_t height = product.input[0], width = product.input[1];
  map.sizes = {bytes, width, height, product.m / element_count(product.output)};
  map.strides = {pixel, width * pixel, height * width * pixel};
  map.steps = {product.strides[1], product.strides[0]};
  map.first_corner = {-product.pads[1], -product.pads[0]};
  map.last_corner = {product.last_corner(1), product.last_corner(0)};
  return map;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Fetched> product = fetched(problem, target);
  if (!product) refuse(tactic, needs());
  const Tiling tiling{power_setting(tactic, "m", 64, 256), tactic.get("n"),
                      power_setting(tactic, "teams", 1, 2), tactic.get("stages")};
  if (tiling.n < 32 || tiling.n > 256 || tiling.n % 32 != 0)
    refuse(tactic, "'n' must be a multiple of 32, up to 256");
  if (tiling.stages < 2 || tiling.stages > most_stages) refuse(tactic, "'stages' must be from 2 to 12");
  if (tiling.held(*product) > most_held) refuse(tactic, "its tile needs more registers than a thread has");
  if (tiling.shared_bytes(*product) > target.shared_bytes)
    refuse(tactic, "it needs more shared memory than the device has");

  const PackedTiles tiles = product->tiles(tiling.n);
  product->packings[Conv::w].tiles = tiles;
  const bool prefetches =
      tactic.get("cold") == 0 && tiles.rows() * product->spans * product->span <= most_prefetched;
  Source source = product->start(problem, tactic, target);
  source.constant("WINDOWS", product->has_windows() ? 1 : 0);
  source.constant("SPAN", product->span);
  source.constant("DEPTH", product->depth);
  source.constant("PACKED_N", tiles.rows());
  source.constant("V", tiles.run);
  source.constant("TILE_M", tiling.m);
  source.constant("TILE_N", tiling.n);
  source.constant("TEAMS", tiling.teams);
  source.constant("STAGES", tiling.stages);
  source.shared_size("BLOCKS", {tiling.blocks(*product, target), problem.outputs[0].open != 0});
  source.constant("PREFETCH", prefetches ? 1 : 0);
  source.bind_map(map_of(*product, tiling.m));
  define_warpgroup_product(source, problem, tiling.n);
  Stage stage = source.finish(kernel_file("tma"), tiling.blocks(*product, target), tiling.threads(*product));
  stage.shared_bytes = tiling.shared_bytes(*product);
  return Recipe::of(std::move(stage), std::move(product->packings));
}

}  // namespace

const Generator tma_generator{"tma", offer, generate};

}  // namespace ridgeline::cuda
