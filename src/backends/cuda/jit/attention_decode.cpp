// kernels/attention_decode.cuh.

#include <algorithm>

#include "backends/cuda/jit/attention.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_queries = 16;
/// The largest cluster that every Hopper has room for.
constexpr int64_t largest_cluster = 8;
constexpr int64_t most_splits = 32;

/// The elements of a row that a thread holds.
int64_t vector_of(const AttentionLayer& layer) {
  return std::max(16 / static_cast<int64_t>(size_of(layer.type())),
                  power_above(ceil_div(std::max(layer.depth, layer.width), 32)));
}
int64_t lanes_of(const AttentionLayer& layer) {
  return power_above(std::max(layer.depth, layer.width) / vector_of(layer));
}

/// Whether the registers and the shared memory of a block hold that many heads.
bool holds(const AttentionLayer& layer, int64_t rows, int64_t block) {
  return rows >= 1 && layer.group % rows == 0 && rows * vector_of(layer) <= (block > 256 ? 16 : 64) &&
         rows * (block / 32 + 1) * (layer.width + 2) * 4 <= 48 << 10;
}

std::string_view obstacle(const std::optional<AttentionLayer>& layer) {
  if (!layer) return "it is for attention";
  if (!computes_in_f32(layer->type())) return "it is for FP32 and 16 bits";
  if (layer->queries > most_queries) return "it is for up to 16 queries";
  if (std::max(layer->depth, layer->width) > 512) return "it takes heads of up to 512";
  const auto suits = [&](size_t index) {
    const Operand* operand = layer->problem.input(index);
    return operand == nullptr ||
           (computes_in_f32(operand->type) && operand->shape[3] % vector_of(*layer) == 0 &&
            row_alignment(*operand) >= std::min<int64_t>(16, vector_of(*layer) * size_of(operand->type)));
  };
  const size_t inputs[] = {Attention::q, Attention::k, Attention::v, FusedAttention::past_k,
                           FusedAttention::past_v};
  return std::ranges::all_of(inputs, suits) && std::min(layer->depth, layer->width) > 0
             ? ""
             : "it needs rows that are aligned to 16 bytes";
}

struct Sharing {
  int64_t block, rows, split;
  double ns = 0;

  /// The keys that a thread reads before it uses the first.
  int64_t at_once(const AttentionLayer& layer) const { return vector_of(layer) > 8 ? 2 : 4; }

  /// A block reads at its multiprocessor's rate or waits for each round of reads, and all share the L2 cache.
  double cost(const AttentionLayer& layer, const Target& target, bool clusters) const {
    const Operand& cache = layer.input(layer.appends ? size_t{FusedAttention::past_k} : size_t{Attention::k});
    const int64_t blocks = layer.batch * layer.heads / rows * layer.queries * split;
    const int64_t keys = ceil_div(layer.most_keys(1), split),
                  turns = ceil_div(blocks, target.multiprocessors);
    const auto bytes = static_cast<double>(keys * (layer.depth + layer.width) * size_of(cache.type));
    const auto rounds = static_cast<double>(ceil_div(keys * lanes_of(layer), block * at_once(layer)));
    const double computing =
        static_cast<double>(keys * lanes_of(layer) * vector_of(layer) * (2 + 4 * rows)) / 160;
    const double waiting = static_cast<double>(ceil_div(turns * block, 512)) * (700 + 600 * rounds);
    const double busy = std::max({static_cast<double>(turns) * std::max(bytes / 60, computing),
                                  static_cast<double>(blocks) * bytes / 4000});
    const double merging = split == 1 ? 0 : clusters && split <= largest_cluster ? 600 : 1600;
    return 1000 + std::max(busy, waiting) + std::min(busy, waiting) / 2 + merging;
  }
};

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<AttentionLayer> layer = AttentionLayer::of(problem);
  if (const std::string_view reason = obstacle(layer); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::attention_kernel) != "auto")
    return Offer::decline("knob attention_kernel names another");
  // Each query reads all the keys, so tensor cores soon win.
  if (!layer->appends && layer->queries > (layer->type() == DType::f32 ? 4 : 2))
    return Offer::decline("it is for up to two queries in 16 bits, and four in FP32");

  const bool clusters = target.capability == 90 && knobs.on(knobs::wgmma);
  std::vector<Sharing> all;
  for (const int64_t block : choices(knobs.number(knobs::block_size), {128, 256, 512})) {
    for (const int64_t split : choices(knobs.number(knobs::attention_split), {1, 2, 4, 8, 16, most_splits})) {
      for (int64_t rows = 1; rows <= 8; ++rows) {
        if (!holds(*layer, rows, block)) continue;
        Sharing& one = all.emplace_back(block, rows, split);
        one.ns = one.cost(*layer, target, clusters);
      }
    }
  }
  std::ranges::stable_sort(all, {}, &Sharing::ns);
  all.resize(std::min<size_t>(all.size(), 6));
  Offer made{.reason = "the knobs leave it no block that fits"};
  for (const Sharing& one : all) {
    Tactic base = shareable_tactic(decode_generator.name, problem, knobs, target);
    if (clusters && one.split > 1 && one.split <= largest_cluster) base.settings["cluster"] = 1;
    add_candidate(made, std::move(base), {{"block", one.block}, {"heads", one.rows}, {"split", one.split}},
                  "dot products, with the keys shared out", one.ns * 1e-6);
  }
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<AttentionLayer> layer = AttentionLayer::of(problem);
  if (const std::string_view reason = obstacle(layer); !reason.empty()) refuse(tactic, reason);
  const bool clustered = tactic.get("cluster") != 0;
  if (clustered && target.capability != 90) refuse(tactic, "clusters are for Hopper");
  const Sharing sharing{power_setting(tactic, "block", 32, 512), tactic.get("heads"),
                        power_setting(tactic, "split", 1, clustered ? largest_cluster : most_splits)};
  if (!holds(*layer, sharing.rows, sharing.block)) refuse(tactic, "a block cannot take that many heads");
  const Request request{problem, tactic, target};
  const AttentionForm form{sharing.split, sharing.split > 1 && !clustered};
  AttentionSource source(*layer, request, form);
  source.constant("V", vector_of(*layer));
  source.constant("LANES", lanes_of(*layer));
  source.constant("ROWS", sharing.rows);
  source.constant("AT_ONCE", sharing.at_once(*layer));
  Stage stage = source.finish(kernel_file("attention_decode"),
                              layer->batch * layer->heads / sharing.rows * layer->queries, sharing.block);
  stage.blocks_y = sharing.split;
  stage.clustered = clustered;
  Recipe recipe = Recipe::of(std::move(stage));
  if (form.stores_parts) {
    recipe.stages.push_back(merging_stage(*layer, request, form));
    recipe.workspace_bytes = parts_bytes(*layer, form.split);
  }
  return recipe;
}

}  // namespace

const Generator decode_generator{"decode", offer, generate};

}  // namespace ridgeline::cuda
