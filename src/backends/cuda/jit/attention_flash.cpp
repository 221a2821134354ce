// kernels/attention_flash.cuh.

#include <algorithm>

#include "backends/cuda/jit/attention_tiles.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

int64_t shared_bytes_of(const AttentionTiles& tiles, const AttentionLayer& layer) {
  const auto pitch = [&](int64_t width) { return round_up(width * size_of(layer.type()), 32) + 16; };
  return (tiles.queries + 2 * tiles.keys) * pitch(layer.depth) + 2 * tiles.keys * pitch(tiles.columns(layer));
}

/// Enough to fill the GPU, while each block keeps some hundreds of keys.
int64_t split_for(const AttentionTiles& tiles, const AttentionLayer& layer, const Target& target) {
  int64_t split = 1;
  while (split < AttentionTiles::most_splits && tiles.tasks(layer) * split <= target.multiprocessors &&
         layer.most_keys(tiles.queries) >= 512 * split) {
    split *= 2;
  }
  return split;
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<AttentionLayer> layer = AttentionLayer::of(problem);
  std::string_view reason = AttentionTiles::obstacle(layer);
  if (reason.empty()) reason = AttentionTiles::excuse(*layer, knobs, target);
  if (!reason.empty()) return Offer::decline(std::string(reason));
  // Warps share the keys that a block copies in, but a small problem needs the blocks more.
  const bool small = layer->batch * layer->heads * ceil_div(layer->queries, 64) < target.multiprocessors / 2;
  const bool wide = std::max(layer->depth, layer->width) * size_of(layer->type()) > 256;
  const Tactic base = shareable_tactic(flash_generator.name, problem, knobs, target);
  Offer made{.reason = "it needs more shared memory than the device has"};
  const auto add = [&](const Shape& all_keys, const Shape& all_warps) {
    for (const int64_t keys : choices(knobs.number(knobs::attention_keys), all_keys)) {
      for (const int64_t warps : choices(knobs.number(knobs::attention_warps), all_warps)) {
        AttentionTiles tiles{warps * 16, keys, 1, AttentionTiles::is_worth_surveying(*layer)};
        if (shared_bytes_of(tiles, *layer) > target.shared_bytes) continue;
        tiles.split = knobs.number(knobs::attention_split).value_or(split_for(tiles, *layer, target));
        add_candidate(made, tiles.named_in(base), {{"warps", warps}, {"keys", keys}},
                      "running softmax on tensor cores");
      }
    }
  };
  add(wide || layer->type() == DType::f32 ? Shape{32, 16} : Shape{64, 32}, small ? Shape{2, 4} : Shape{4, 8});
  if (made.candidates.empty()) add({16}, {2, 1});
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<AttentionLayer> layer = AttentionLayer::of(problem);
  if (const std::string_view reason = AttentionTiles::obstacle(layer); !reason.empty())
    refuse(tactic, reason);
  const AttentionTiles tiles = AttentionTiles::of(tactic, 16 * power_setting(tactic, "warps", 1, 8),
                                                  power_setting(tactic, "keys", 16, 128));
  return tiles.recipe(*layer, {problem, tactic, target}, [&](Source& source) {
    const int64_t shared_bytes = shared_bytes_of(tiles, *layer);
    source.constant("SHARED_BYTES", shared_bytes);
    source.constant("CHUNK", std::min({row_alignment(layer->input(Attention::q)),
                                       row_alignment(layer->input(Attention::k)),
                                       row_alignment(layer->input(Attention::v))}));
    source.constant("IN_FP32", layer->type() == DType::f32 && problem.precision != Precision::tf32 ? 1 : 0);
    Stage stage = source.finish(kernel_file("attention_flash"), tiles.tasks(*layer), 2 * tiles.queries);
    stage.shared_bytes = shared_bytes;
    return stage;
  });
}

}  // namespace

const Generator flash_generator{"flash", offer, generate};

}  // namespace ridgeline::cuda
