// kernels/group_norm.cuh, in one launch or in several.

#include <algorithm>
#include <cmath>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t largest_cluster = 8, most_parts = 65535;
/// A launch that only applies does better with more blocks than with more reads in flight for each.
constexpr int64_t applying_step = 4;
/// Of the 48 KiB that a block may declare.
constexpr int64_t most_moment_bytes = 40 * 1024;

/// The operands that have the image's shape.
struct Images {
  /// The output comes first.
  std::vector<std::pair<std::string_view, const Operand*>> operands;
  Extent count, pixels;
  int64_t channels, width;
  /// The dimensions after the channels, in the output's order and merged.
  Extents plane;
  /// Of each operand.
  std::vector<Extents> plane_strides;
  int64_t element_bytes = 0, wide_bytes;

  explicit Images(const Problem& problem)
      : operands{{"y", problem.outputs.data()}, {"x", problem.input(GroupNorm::x)}},
        count(size_at(problem.outputs[0], 0)),
        channels(problem.outputs[0].shape[1]),
        width(channels / std::get<GroupNorm>(problem.op).groups),
        wide_bytes(problem.outputs[0].type == DType::f64 ? 8 : 4) {
    if (const Operand* residual = problem.input(GroupNorm::residual))
      operands.emplace_back("residual", residual);
    Shape order = order_of(problem.outputs[0]);
    std::erase_if(order, [](int64_t axis) { return axis < 2; });
    plane = picked(sizes_of(problem.outputs[0]), order);
    pixels = count_of(plane);
    for (const auto& [name, operand] : operands) {
      plane_strides.push_back(picked(strides_of(*operand), order));
      element_bytes = std::max(element_bytes, static_cast<int64_t>(size_of(operand->type)));
    }
    merge_dimensions(plane, plane_strides);
  }

  bool has_channels_last() const { return channels > 1 && stride_at(*operands[0].second, 1).value == 1; }

  /// The most elements, up to `vector`, that all can be read by at once, along the channels or else the
  /// pixels.
  int64_t usable_vector(int64_t vector, bool along_channels) const {
    vector = vector_within(vector, along_channels ? channels : plane.empty() ? 1 : plane.back().unit);
    for (size_t i = 0; i < operands.size() && vector > 1; ++i) {
      const Operand& operand = *operands[i].second;
      Extents strides = picked(strides_of(operand), {0, 1});
      strides.insert(strides.end(), plane_strides[i].begin(), plane_strides[i].end());
      const auto along = along_channels ? strides.begin() + 1 : strides.end() - 1;
      if (!along->is(1)) return 1;
      strides.erase(along);
      for (const Extent stride : strides) vector = vector_within(vector, stride.value);
      if (operand.alignment < 16) vector = vector_within(vector, operand.alignment / size_of(operand.type));
    }
    return vector;
  }
};

struct Tiling {
  int64_t vector, block, step;
  /// The channels that a block takes of each of its pixels, or 0 if it takes a group as a run of elements.
  int64_t slab;
  /// With two, the second pools and applies.
  int64_t launches;
  /// In one launch, the blocks that share a slab. Else the blocks that measure on each multiprocessor.
  int64_t split;

  int64_t channels(const Images& images) const { return slab > 0 ? slab : images.width; }
  int64_t slabs(const Images& images) const {
    return images.count.value * images.channels / channels(images);
  }
  int64_t across() const { return slab > 0 ? slab / vector : 1; }
  int64_t down() const { return block / across(); }
  int64_t unit(const Images& images) const { return slab > 0 ? std::gcd(vector, images.width) : vector; }
  Extent items(const Images& images) const {
    if (slab > 0) return images.pixels;
    const Extent all = images.pixels * images.width;
    return {all.value / vector, all.open};
  }
  /// The blocks that measure a slab.
  int64_t parts(const Images& images, const Target& target) const {
    if (launches == 1) return split;
    const int64_t fill = target.multiprocessors * split / std::max<int64_t>(slabs(images), 1);
    return std::max<int64_t>(std::min(fill, ceil_div(items(images).value, down())), 1);
  }

  bool fits(const Images& images) const {
    const int64_t groups = channels(images) / images.width;
    const int64_t moments = block * vector / unit(images) + groups * (2 + (launches == 1 ? split : 0));
    return images.channels % channels(images) == 0 && slab % images.width == 0 && slab % vector == 0 &&
           across() <= block && 2 * moments * images.wide_bytes <= most_moment_bytes;
  }

  /// Nanoseconds, as fitted on Hopper.
  double cost(const Images& images, const Target& target) const {
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const int64_t shares = parts(images, target), blocks = slabs(images) * shares;
    const int64_t groups = channels(images) / images.width,
                  team = std::clamp<int64_t>(block / power_above(groups), 4, 32);
    const int64_t own_shares = block * vector / unit(images) / groups;
    const int64_t pooling =
        ceil_div(groups * team, block) *
        (65 * ceil_div(own_shares, team) + (launches < 3 ? 40 * ceil_div(shares, team) : 0));
    const double rounds = real(ceil_div(items(images).value, shares * down() * step) * (465 + 95 * step));
    const double waves = std::max(real(ceil_div(blocks, target.multiprocessors) * block) / 768, 1.0);
    const double waiting =
        waves * (real(pooling) + (launches == 3 ? rounds + real(215 * ceil_div(shares, 32)) : 1.6 * rounds) +
                 (launches == 1 && split > 1 ? 1700 : 0));
    const double bytes =
        real(images.count.value * images.channels * images.pixels.value * images.element_bytes);
    const double run = real(slab > 0 && slab < images.channels ? slab * images.element_bytes : 256);
    const double pass =
        bytes * (1 + 31 / run) / (40 * real(std::clamp<int64_t>(blocks, 1, target.multiprocessors)));
    // By the number of launches.
    constexpr double starting[] = {900, 2100, 2600}, passes[] = {2.3, 3.4, 3};
    return starting[launches - 1] + std::hypot(waiting, passes[launches - 1] * pass);
  }
};

/// The slabs that are worth trying.
Shape slabs_of(const Images& images, int64_t vector) {
  Shape slabs;
  const int64_t least = std::lcm(images.width, vector);
  for (int64_t slab = least; slab <= images.channels && slab / vector <= 512; slab += least) {
    if (images.channels % slab == 0) slabs.push_back(slab);
  }
  return slabs;
}

struct Phases {
  bool measures, pools, applies;
};

/// Defines AT_name for the images that the launch touches.
void describe_images(Source& source, const Request& request, const Images& images, bool by_pixel, bool all) {
  const std::string coordinates[] = {"image", "channel"};
  for (size_t i = 0; i < images.operands.size(); ++i) {
    const auto& [name, operand] = images.operands[i];
    if (name != "x" && !all) continue;
    const Extents outer = picked(strides_of(*operand), {0, 1});
    Extents sizes = images.plane, strides = images.plane_strides[i];
    if (!by_pixel) {
      sizes.insert(sizes.begin(), images.width);
      strides.insert(strides.begin(), outer[1]);
      // Open strides are neighbours at some sizes only.
      if (!is_open(request.problem)) merge_dimensions(sizes, {&strides, 1});
    }
    const std::string start = source.offset(outer, coordinates);
    const std::string within = source.flat_offset(sizes, strides, by_pixel ? "item" : "item * V");
    source.define(text("AT_", name, "(item)"), text("(", start, " + ", within, ")"));
  }
}

/// What only a launch that applies needs. A thread reads `channels` scales at a time.
void describe_ending(Source& source, const Request& request, const Images& images, int64_t channels) {
  const std::string coordinates[] = {"image", "first"};
  for (const auto& [name, index] : {std::pair("scale", GroupNorm::scale), {"bias", GroupNorm::bias}}) {
    const Operand* operand = request.problem.input(index);
    if (operand == nullptr) continue;
    source.bind_input(name, index);
    const Extents strides = strides_of(*operand);
    source.define(text("LOAD_", name, "(first, to)"),
                  source.access("load", {name, *operand, strides, source.offset(strides, coordinates)}, 1,
                                channels, "to"));
  }
  source.bind_input("residual", GroupNorm::residual);
  source.bind_output("y");
  source.define("CHANNEL_OF(item)",
                text("idx(uidx(item * V) / ", source.size_text(images.pixels.at_least_one()), ")"));
  source.epilogue();
}

/// The workspace has each group's totals, and then its partials.
int64_t totals_bytes(const Images& images) {
  return images.count.value * (images.channels / images.width) * 2 * images.wide_bytes;
}

Stage group_norm_stage(const Request& request, const Images& images, const Tiling& tiling, Phases phases) {
  const auto& [problem, tactic, target] = request;
  const bool by_pixel = tiling.slab > 0, only_pools = !phases.measures && !phases.applies;
  const bool only_applies = !phases.measures && !phases.pools;
  const Extent items = tiling.items(images);
  const int64_t slab = only_pools ? images.width : tiling.channels(images);
  const int64_t step = only_applies ? std::min(tiling.step, applying_step) : tiling.step;
  const int64_t parts = only_applies
                            ? std::clamp<int64_t>(ceil_div(items.value, tiling.down() * step), 1, most_parts)
                            : tiling.parts(images, target);
  Source source(problem, tactic, target);
  source.define("MEASURES", text(phases.measures));
  source.define("POOLS", text(phases.pools));
  source.define("APPLIES", text(phases.applies));
  source.constant("CLUSTERED", tiling.launches == 1 && parts > 1 ? 1 : 0);
  source.constant("BY_PIXEL", by_pixel ? 1 : 0);
  source.constant("V", tiling.vector);
  source.constant("UNIT", tiling.unit(images));
  source.constant("STEP", step);
  source.constant("ACROSS", tiling.across());
  source.constant("DOWN", tiling.down());
  source.constant("WIDTH", images.width);
  source.constant("SLAB", slab);
  source.constant("SLABS", images.channels / slab);
  source.size("ITEMS", items);
  source.size("PARTS", {parts, tiling.launches > 1 && is_open(problem)});
  source.real_constant("EPSILON", std::get<GroupNorm>(problem.op).epsilon);
  const DType wide = images.wide_bytes == 8 ? DType::f64 : DType::f32;
  if (tiling.launches > 1) {
    source.bind("totals", Slot::workspace(), wide);
    source.bind("partials", Slot::workspace(totals_bytes(images)), wide);
  }
  source.bind_input("x", GroupNorm::x);
  if (!only_pools) describe_images(source, request, images, by_pixel, phases.applies);
  if (phases.applies) describe_ending(source, request, images, by_pixel ? tiling.vector : 1);
  const int64_t slabs = images.pixels.value > 0 ? images.count.value * images.channels / slab : 0;
  Stage stage = source.finish(kernel_file("group_norm"), slabs, only_pools ? 32 : tiling.block);
  stage.blocks_y = only_pools ? 1 : parts;
  stage.clustered = tiling.launches == 1 && parts > 1;
  return stage;
}

/// Calls `take` with each tiling of this vector and slab that is worth trying.
void for_tilings(const Images& images, int64_t vector, int64_t slab, const LayerKnobs& knobs,
                 const Target& target, const auto& take) {
  const int64_t most_step = images.operands.size() > 2 ? 4 : 8;
  const bool clusters = target.capability >= 90 && knobs.on(knobs::wgmma);
  const auto consider = [&](int64_t block, int64_t launches, int64_t split) {
    Tiling tiling{vector, block, most_step, slab, launches, split};
    if (!tiling.fits(images)) return;
    const int64_t each = ceil_div(tiling.items(images).value, tiling.parts(images, target) * tiling.down());
    if (!images.pixels.open) tiling.step = std::min(power_above(each), most_step);
    take(tiling);
  };
  for (const int64_t block : choices(knobs.number(knobs::block_size), {256, 128, 512})) {
    consider(block, 3, std::max<int64_t>(512 / block, 1));
    // The other forms would leave most of the GPU idle, or repeat too much, at a larger size.
    if (images.pixels.open) continue;
    for (const int64_t threads : {256, 512}) consider(block, 2, std::max<int64_t>(threads / block, 1));
    // Clusters of blocks that each fill a multiprocessor's registers would leave some of those unused.
    for (int64_t split = 1; split <= (clusters && block < 512 ? largest_cluster : 1); split *= 2)
      consider(block, 1, split);
  }
}

}  // namespace

Offer offer_group_norm(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                       const Target& target) {
  const Images images(problem);
  const int64_t widest = std::min(knobs.number(knobs::vector_width).value_or(8), 16 / images.element_bytes);
  std::vector<std::pair<double, Tiling>> tilings;
  const auto take = [&](const Tiling& tiling) { tilings.emplace_back(tiling.cost(images, target), tiling); };
  if (images.has_channels_last()) {
    const int64_t vector = images.usable_vector(widest, true);
    for (const int64_t slab : slabs_of(images, vector))
      for_tilings(images, vector, slab, knobs, target, take);
  }
  if (tilings.empty()) for_tilings(images, images.usable_vector(widest, false), 0, knobs, target, take);
  std::ranges::stable_sort(tilings, {}, [](const auto& one) { return one.first; });

  constexpr std::string_view algorithms[] = {
      "one launch, with a block or a cluster for each few groups",
      "moments across the whole GPU, then a launch that pools and applies them",
      "moments across the whole GPU, then launches that pool and apply them"};
  Offer offer;
  // The best few of each.
  int64_t left[] = {2, 2, 2};
  for (const auto& [cost, tiling] : tilings) {
    if (left[tiling.launches - 1]-- <= 0) continue;
    add_candidate(offer, base,
                  {{"vector", tiling.vector},
                   {"block", tiling.block},
                   {"step", tiling.step},
                   {"slab", tiling.slab},
                   {"launches", tiling.launches},
                   {"split", tiling.split}},
                  algorithms[tiling.launches - 1], cost * 1e-6);
  }
  return offer;
}

Recipe recipe_of(const GroupNorm& /*op*/, const Request& request) {
  const auto& [problem, tactic, target] = request;
  const Images images(problem);
  const int64_t slab = std::max<int64_t>(tactic.get("slab"), 0), launches = tactic.get("launches");
  if (launches < 1 || launches > 3) refuse(tactic, "'launches' must be from 1 to 3");
  const Tiling tiling{images.usable_vector(power_setting(tactic, "vector", 1, 8), slab > 0),
                      power_setting(tactic, "block", 32, 1024),
                      power_setting(tactic, "step", 1, 16),
                      slab,
                      launches,
                      power_setting(tactic, "split", 1,
                                    launches > 1              ? 16
                                    : target.capability >= 90 ? largest_cluster
                                                              : 1)};
  if (!tiling.fits(images)) refuse(tactic, "its slab does not suit the groups and the block");
  Recipe recipe;
  const auto add = [&](Phases phases) {
    recipe.stages.push_back(group_norm_stage(request, images, tiling, phases));
  };
  add({true, launches == 1, launches == 1});
  if (launches > 1) add({false, true, launches == 2});
  if (launches > 2) add({false, false, true});
  if (launches > 1) recipe.workspace_bytes = totals_bytes(images) * (1 + tiling.parts(images, target));
  return recipe;
}

}  // namespace ridgeline::cuda
