// kernels/depthwise_patch.cuh, in the words of that file.

#include <algorithm>
#include <cmath>

#include "backends/cuda/jit/depthwise_layer.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_unrolled_taps = 49, widest_chunk = 16, most_tile_outputs = 32, widest_slab = 80;
constexpr size_t most_offered = 4;

/// A convolution's windows along its height or its width.
struct Axis {
  int64_t outputs = 1, taps = 1, stride = 1, dilation = 1;

  /// The inputs from the first to the last that `count` neighbouring outputs read, with `some` of the taps.
  int64_t span(int64_t count, int64_t some) const { return (count - 1) * stride + (some - 1) * dilation + 1; }
  /// About how many of those they do read.
  int64_t reads(int64_t count, int64_t some) const { return std::min(span(count, some), count * some); }
};

struct Layer {
  Axis height, width;
  int64_t images, channels, size;
  bool takes_means;
  double finishing;

  Layer(const Problem& problem, const Problem& whole)
      : images(problem.outputs[0].shape[0]),
        channels(problem.outputs[0].shape[1]),
        size(static_cast<int64_t>(size_of(problem.inputs[Conv::x]->type))),
        takes_means(whole.outputs.size() > 1),
        finishing(instructions_of(*epilogue_of(problem.op))) {
    const auto& conv = std::get<Conv>(problem.op);
    const auto axis = [&](size_t i) {
      return Axis{problem.outputs[0].shape[i + 2], problem.inputs[Conv::w]->shape[i + 2], conv.strides[i],
                  conv.dilations[i]};
    };
    width = axis(conv.strides.size() - 1);
    if (conv.strides.size() > 1) height = axis(0);
  }

  int64_t taps() const { return height.taps * width.taps; }
  int64_t chunk_height() const { return taps() <= most_unrolled_taps ? height.taps : 1; }
  int64_t chunk_width() const {
    return taps() <= most_unrolled_taps ? width.taps : std::min(width.taps, widest_chunk);
  }
};

struct Patching {
  int64_t slab, rows, tile, down, along, block, split;

  int64_t regions(const Layer& layer) const {
    return ceil_div(layer.height.outputs, rows * down) * ceil_div(layer.width.outputs, tile * along);
  }
  int64_t blocks(const Layer& layer) const {
    return layer.images * ceil_div(layer.channels, slab) * (layer.takes_means ? split : regions(layer));
  }
  int64_t patch_height(const Layer& layer) const { return layer.height.span(rows * down, layer.height.taps); }

  /// The bytes from one row of the patch to the next. A warp may span tiles that lie below each other, and
  /// finds those in different banks if they seem to follow each other in memory.
  int64_t pitch(const Layer& layer) const {
    const int64_t pixel = slab * layer.size, least = layer.width.span(tile * along, layer.width.taps) * pixel;
    for (int64_t padded = least; padded < least + 128; padded += 16) {
      if ((padded * rows * layer.height.stride - pixel) % 128 == 0) return padded;
    }
    return least;
  }
  int64_t shared_bytes(const Layer& layer) const {
    return patch_height(layer) * pitch(layer) + layer.taps() * slab * layer.size;
  }

  bool fits(const Layer& layer, const Target& target) const {
    const auto within = [](int64_t value, int64_t most) { return value >= 1 && value <= most; };
    return within(slab, widest_slab) && slab * layer.size % 16 == 0 && within(rows, 4) &&
           within(tile, most_tile_outputs / rows) && within(down, 1024) && within(along, 1024) &&
           within(block, 512) && block >= slab && block % 32 == 0 &&
           shared_bytes(layer) + 8 * block <= target.shared_bytes;
  }

  /// Nanoseconds, as fitted on Hopper.
  double cost(const Layer& layer, const Target& target) const {
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const double chunks = real(layer.taps()) / real(layer.chunk_height() * layer.chunk_width());
    const double reads = chunks * real(layer.height.reads(rows, layer.chunk_height()) *
                                       layer.width.reads(tile, layer.chunk_width()));
    const double per_tile = real(rows * tile) * (2 * real(layer.taps()) + 4 + 2 * layer.finishing) +
                            3 * (reads + real(layer.taps())) + 20;
    const double patch = real(shared_bytes(layer)), walks = real(ceil_div(down * along, block / (slab / 2)));
    const double visits = layer.takes_means ? real(ceil_div(regions(layer), split)) : 1;
    const double per_warp = 23 + visits * (walks * per_tile + patch / real(block));
    const double turns = real(ceil_div(blocks(layer), target.multiprocessors));
    const double resident =
        real(std::max<int64_t>(std::min(target.shared_bytes / (shared_bytes(layer) + 1024), 768 / block), 1));
    // Short runs of memory come slowly, and more so if they end within a sector.
    const int64_t run = slab < layer.channels ? slab * layer.size : 128;
    const double fetched = patch * (1 + 74 / real(run - run % 32 / 2));
    const double issuing = turns * real(block / 32) * per_warp / 5.5;
    const double waiting =
        std::max(turns / resident, 1.0) *
        (visits * (140 + fetched / 30.5) + 0.68 * per_warp + (layer.takes_means ? 120 : 0));
    const int64_t outputs = layer.images * layer.channels * layer.height.outputs * layer.width.outputs;
    const bool splits_sectors =
        slab < layer.channels && std::gcd(slab, layer.channels) * layer.size % 32 != 0;
    const double memory = real(outputs * layer.size * (1 + layer.height.stride * layer.width.stride)) / 3600 *
                          (splits_sectors ? 1 + 32 / real(run) : 1);
    const double moving = std::max(memory, turns * visits * fetched / 79),
                 starting = 1.13 * real(blocks(layer));
    return 815 + (split > 1 ? 1470 : 0) + std::hypot(std::hypot(issuing, waiting), moving, starting);
  }
};

std::string_view obstacle(const Problem& problem) {
  if (const std::string_view reason = depthwise_obstacle(problem); !reason.empty()) return reason;
  const Operand& x = *problem.inputs[Conv::x];
  const auto is_aligned = [](const Operand* one) { return one == nullptr || one->alignment >= 16; };
  const bool aligned = is_aligned(&x) && is_aligned(problem.outputs.data()) &&
                       is_aligned(problem.input(Conv::residual)) && x.shape[1] * size_of(x.type) % 16 == 0;
  return aligned ? "" : "it needs pixels that are aligned to 16 bytes";
}

/// The sizes up to `most`, in multiples of `unit`, that cut `count` into a few even pieces or are round.
Shape even_pieces(int64_t count, int64_t unit, int64_t least, int64_t most) {
  Shape sizes;
  for (int64_t wanted = most; wanted >= least; wanted /= 2) {
    const int64_t size = round_up(ceil_div(count, std::max<int64_t>(ceil_div(count, wanted), 1)), unit);
    if (size > 0 && std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  }
  return sizes;
}

/// Calls `take` with each that is worth trying.
void for_patchings(const Layer& layer, const LayerKnobs& knobs, const auto& take) {
  const bool flat = layer.height.outputs == 1;
  Shape slabs = even_pieces(layer.channels, 16 / layer.size, 16, 64);
  if (layer.channels > 64 && layer.channels <= widest_slab) slabs.push_back(layer.channels);
  for (const int64_t slab : slabs) {
    for (const int64_t rows : flat ? Shape{1} : Shape{1, 2}) {
      for (const int64_t tile :
           choices(knobs.number(knobs::depthwise_tile), flat ? Shape{4, 8, 16} : Shape{4, 7, 8})) {
        for (const int64_t down : even_pieces(ceil_div(layer.height.outputs, rows), 1, 2, 16)) {
          for (const int64_t along : even_pieces(ceil_div(layer.width.outputs, tile), 1, 1, flat ? 32 : 4)) {
            for (const int64_t most : choices(knobs.number(knobs::block_size), {128, 256, 512})) {
              const int64_t walks = ceil_div(down * along, most / (slab / 2));
              const int64_t block = round_up(std::max(ceil_div(down * along, walks) * slab / 2, slab), 32);
              Patching patching{slab, rows, tile, down, along, block, 1};
              take(patching);
              patching.split = std::min(patching.regions(layer), most_mean_parts);
              if (layer.takes_means && patching.split > 1) take(patching);
            }
          }
        }
      }
    }
  }
}

Offer offer(const Problem& whole, const LayerKnobs& knobs, const Target& target) {
  const Problem problem = without_means(whole);
  if (const std::string_view reason = obstacle(problem); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::depthwise_tile) == "off") return Offer::decline("knob depthwise_tile is off");
  const Layer layer(problem, whole);
  std::vector<std::pair<double, Patching>> ranked;
  for_patchings(layer, knobs, [&](const Patching& one) {
    if (one.fits(layer, target)) ranked.emplace_back(one.cost(layer, target), one);
  });
  if (ranked.empty()) return Offer::decline("its windows do not fit shared memory");
  std::ranges::stable_sort(ranked, {}, [](const auto& one) { return one.first; });

  const Tactic base = generated_tactic(depthwise_patch_generator.name, problem, knobs, target);
  Offer made;
  for (size_t i = 0; i < ranked.size() && made.candidates.size() < most_offered; ++i) {
    const auto& [cost, one] = ranked[i];
    add_candidate(made, base,
                  {{"slab", one.slab},
                   {"rows", one.rows},
                   {"tile", one.tile},
                   {"down", one.down},
                   {"along", one.along},
                   {"block", one.block},
                   {"split", one.split}},
                  "direct, from a patch in shared memory", 1e-6 * cost);
  }
  return made;
}

Recipe generate(const Problem& whole, const Tactic& tactic, const Target& target) {
  const Problem problem = without_means(whole);
  if (const std::string_view reason = obstacle(problem); !reason.empty()) refuse(tactic, reason);
  const Layer layer(problem, whole);
  const Patching patching{tactic.get("slab"),  tactic.get("rows"),  tactic.get("tile"), tactic.get("down"),
                          tactic.get("along"), tactic.get("block"), tactic.get("split")};
  if (!patching.fits(layer, target)) refuse(tactic, "its patch does not fit a block");
  const Request request{whole, tactic, target};
  Source source(problem, tactic, target);
  describe_depthwise(source, problem, request);
  source.constant("SLAB", patching.slab);
  source.constant("ROWS", patching.rows);
  source.constant("TILE", patching.tile);
  source.constant("DOWN", patching.down);
  source.constant("ALONG", patching.along);
  source.constant("PITCH", patching.pitch(layer) / layer.size);
  source.constant("CHUNK_H", layer.chunk_height());
  source.constant("CHUNK_W", layer.chunk_width());
  Stage stage = source.finish(kernel_file("depthwise_patch"), patching.blocks(layer), patching.block);
  stage.shared_bytes = patching.shared_bytes(layer);
  return depthwise_recipe(std::move(stage), request);
}

}  // namespace

const Generator depthwise_patch_generator{"depthwise_patch", offer, generate};

}  // namespace ridgeline::cuda
