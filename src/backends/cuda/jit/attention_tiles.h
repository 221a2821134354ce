#pragma once

#include <functional>

#include "backends/cuda/jit/attention.h"

namespace ridgeline::cuda {

/// How attention on tensor cores is cut into tasks (see kernels/attention_tiles.cuh).
struct AttentionTiles {
  static constexpr int64_t most_splits = 16;

  int64_t queries, keys, split = 1;
  /// Whether a kernel before it surveys the mask.
  bool surveys = false;

  /// Why no kernel on tensor cores takes the layer, or "".
  static std::string_view obstacle(const std::optional<AttentionLayer>& layer);
  /// The same for why the route rules them out.
  static std::string_view excuse(const AttentionLayer& layer, const LayerKnobs& knobs, const Target& target);
  /// With the tactic's `split` and `survey`.
  static AttentionTiles of(const Tactic& tactic, int64_t queries, int64_t keys);
  /// Whether a survey of the mask is likely to save more than it takes.
  static bool is_worth_surveying(const AttentionLayer& layer);

  /// The outputs of one task. A thread has registers for 256.
  static int64_t columns(const AttentionLayer& layer) {
    return round_up(ceil_div(layer.width, ceil_div(layer.width, 256)), 16);
  }
  int64_t tasks(const AttentionLayer& layer) const {
    return layer.batch * layer.heads * ceil_div(layer.queries, queries) *
           ceil_div(layer.width, columns(layer)) * split;
  }
  /// Adds its `split` and `survey` to a tactic, unless they are 1 and 0.
  Tactic named_in(Tactic tactic) const;

  /// The kernel that `complete` makes, with those that go before and after it.
  Recipe recipe(const AttentionLayer& layer, const Request& request,
                const std::function<Stage(Source&)>& complete) const;
};

}  // namespace ridgeline::cuda
