// kernels/attention_tma.cuh.

#include <algorithm>
#include <cmath>

#include "backends/cuda/jit/attention_tiles.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/tensor_cores.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr size_t offered_pipelines = 6;
constexpr int64_t most_stages = 4;

std::string_view obstacle(const std::optional<AttentionLayer>& layer, const Target& target) {
  if (const std::string_view reason = AttentionTiles::obstacle(layer); !reason.empty()) return reason;
  if (target.capability != 90 || layer->type() == DType::f32) return "it is for Hopper, in FP16 and BF16";
  for (const size_t index : {Attention::q, Attention::k, Attention::v}) {
    const Operand& operand = layer->input(index);
    if (row_alignment(operand) < 16 || std::ranges::min(operand.layout.strides) < 0 ||
        (operand.layout.strides[2] == 0 && operand.shape[2] > 1)) {
      return "it needs rows that are aligned to 16 bytes";
    }
  }
  return "";
}

struct Pipeline : AttentionTiles {
  int64_t stages = 2;
  double ns = 0;

  int64_t warpgroups() const { return queries / 64; }
  /// A thread holds its scores, their weights in 16 bits and its sums.
  bool fits_registers(const AttentionLayer& layer) const {
    return keys * 3 / 4 + columns(layer) / 2 <= (warpgroups() == 3 ? 128 : 196);
  }

  /// Whether it has a mask for each query, which no survey lets it leave unread.
  bool reads_dense_mask(const AttentionLayer& layer) const { return layer.mask_follows(2) && !surveys; }
  /// Whether a thread reads each step's mask a step ahead, for which it needs the registers.
  bool reads_early(const AttentionLayer& layer) const {
    return reads_dense_mask(layer) && keys * 5 / 4 + columns(layer) / 2 <= (warpgroups() == 3 ? 116 : 192);
  }

  /// The second stage of queries is the first thing to go.
  int64_t query_stages(const AttentionLayer& layer, const Target& target) const {
    return shared_bytes(layer, 2) <= target.shared_bytes ? 2 : 1;
  }
  int64_t shared_bytes(const AttentionLayer& layer, int64_t query_stages) const {
    const int64_t key_bytes = 2 * round_up(layer.depth, 64), value_bytes = 2 * round_up(columns(layer), 64);
    return query_stages * (queries * key_bytes + 16) + stages * (keys * (key_bytes + value_bytes) + 32);
  }
  /// How many blocks a multiprocessor runs. Only those of one warpgroup leave it registers for a second.
  int64_t resident(const AttentionLayer& layer, const Target& target) const {
    const bool light =
        warpgroups() == 1 && keys * (reads_early(layer) ? 5 : 3) / 4 + columns(layer) / 2 <= 112;
    return light && 2 * (shared_bytes(layer, 2) + 1024) <= target.shared_bytes ? 2 : 1;
  }
  int64_t blocks(const AttentionLayer& layer, const Target& target) const {
    return std::min(tasks(layer), target.multiprocessors * resident(layer, target));
  }

  /// Nanoseconds, from a least-squares fit on an H200. In a step the tensor cores and the softmax overlap,
  /// the better the more warpgroups take turns, and a lone one also waits for its own scores.
  double cost(const AttentionLayer& layer, const Target& target) const {
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const double count = real(keys), width = real(columns(layer));
    const double groups = real(warpgroups() * ceil_div(blocks(layer, target), target.multiprocessors));
    const double scoring = real(ceil_div(layer.depth, 16)) * std::max(count / 2, 16 + count / 4);
    const double multiplying = scoring + count / 16 * std::max(width / 2, 16.0);
    // The steps at either end of a window test each key.
    const double tested =
        layer.attention.behind == Attention::unbounded
            ? 0
            : std::min(1.0, real(2 * (queries + keys)) / real(layer.most_keys(queries) + 1));
    const bool waits = reads_dense_mask(layer) && !reads_early(layer);
    const double softmax = (4.94 + 3 * tested) * count + 0.47 * width + 215 + (waits ? 600 : 0);
    const double together = groups * std::max(multiplying, softmax) + std::min(multiplying, softmax);
    const double step = std::pow(std::pow(together, 4) + std::pow(scoring + 370, 4), 0.25) / 1.92;
    const auto task = [&](double walked) {
      return 234 + 14.5 * width + step * std::ceil(walked / real(split) / count);
    };
    const double longest = task(real(layer.most_keys(queries))), usual = task(layer.usual_keys(queries));
    const double rounds = real(tasks(layer)) / real(blocks(layer, target));
    const double attending =
        usual < 0.8 * longest ? std::max(longest, (rounds + 0.1) * usual) : std::ceil(rounds) * usual;
    return 1440 + attending + (split == 1 ? 0 : 1000 + real(parts_bytes(layer, split)) / 590);
  }
};

/// The keys in a step, if `all` are walked in equal steps of at most `most`.
int64_t even_step(int64_t all, int64_t most) { return round_up(ceil_div(all, ceil_div(all, most)), 16); }

std::vector<Pipeline> ranked_pipelines(const AttentionLayer& layer, const LayerKnobs& knobs,
                                       const Target& target) {
  const std::optional<int64_t> warps = knobs.number(knobs::attention_warps),
                               asked = knobs.number(knobs::attention_keys);
  std::vector<Pipeline> all;
  for (const int64_t queries : warps ? Shape{16 * *warps} : Shape{64, 128, 192}) {
    const int64_t walked = std::max<int64_t>(layer.most_keys(queries), 1);
    Shape steps = choices(asked, {32, 48, 64, 80, 96, 128, 176, 192});
    // One kernel for all lengths cannot fit its step to one of them.
    if (!asked && !is_open(layer.problem)) {
      for (int64_t& keys : steps) keys = even_step(walked, keys);
    }
    steps.erase(std::ranges::unique(steps).begin(), steps.end());
    for (const int64_t keys : steps) {
      for (const int64_t split : choices(knobs.number(knobs::attention_split), {1, 2, 4, 8, 16})) {
        Pipeline one{{queries, keys, split, AttentionTiles::is_worth_surveying(layer)}};
        if (!one.fits_registers(layer) || one.shared_bytes(layer, 1) > target.shared_bytes) break;
        // Short tasks are soon over, so the next one's keys must be on their way.
        Pipeline deeper = one;
        if (++deeper.stages; deeper.query_stages(layer, target) == 2 &&
                             deeper.resident(layer, target) == one.resident(layer, target)) {
          one = deeper;
        }
        one.ns = one.tasks(layer) == 0 ? 1 : one.cost(layer, target);
        all.push_back(one);
        if (one.tasks(layer) >= target.multiprocessors || walked < 2 * split * keys) break;
      }
    }
    if (queries >= layer.queries) break;
  }
  std::ranges::stable_sort(all, {}, &Pipeline::ns);
  all.resize(std::min(all.size(), offered_pipelines));
  return all;
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<AttentionLayer> layer = AttentionLayer::of(problem);
  std::string_view reason = obstacle(layer, target);
  if (reason.empty()) reason = AttentionTiles::excuse(*layer, knobs, target);
  if (!reason.empty()) return Offer::decline(std::string(reason));
  if (!knobs.on(knobs::wgmma)) return Offer::decline("knob wgmma is off");
  if (knobs.number(knobs::attention_warps).value_or(4) < 4)
    return Offer::decline("a warpgroup has four warps");
  const Tactic base = shareable_tactic(flash_tma_generator.name, problem, knobs, target);
  Offer made{.reason = "the knobs leave it no tile that fits"};
  // Many tiny tasks wait mostly for memory, which the more numerous blocks of 'flash' hide better.
  made.yields = layer->queries <= 64 && layer->keys <= 128;
  for (const Pipeline& one : ranked_pipelines(*layer, knobs, target)) {
    add_candidate(made, one.named_in(base),
                  {{"queries", one.queries}, {"keys", one.keys}, {"stages", one.stages}},
                  "persistent running softmax on warpgroup tensor cores", one.ns * 1e-6);
  }
  return made;
}

/// The accelerator takes no stride of 0, so a dimension that is broadcast becomes one of size 1.
void bind_heads(Source& source, std::string_view name, const AttentionLayer& layer, size_t index,
                int64_t rows) {
  const Operand& operand = layer.input(index);
  TensorMap map{Slot::input(index), {2 * operand.shape[3]}, {}, {128, rows, 1, 1}};
  std::string place;
  for (const size_t axis : {2, 1, 0}) {
    const int64_t stride = operand.layout.strides[axis], size = operand.shape[axis];
    map.sizes.push_back(stride == 0 ? 1 : size);
    map.strides.push_back(stride == 0 || size == 1 ? 16 : 2 * stride);
    if (axis < 2)
      append_text(place,
                  stride == 0 && size > 1 ? "0"
                  : axis == 1             ? "(head)"
                                          : "(batch)",
                  axis == 1 ? ", " : "");
  }
  source.bind_map(text(name, "_map"), std::move(map));
  source.define(text("PLACE_", name, "(head, batch)"), place);
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<AttentionLayer> layer = AttentionLayer::of(problem);
  if (const std::string_view reason = obstacle(layer, target); !reason.empty()) refuse(tactic, reason);
  const Pipeline pipeline{AttentionTiles::of(tactic, tactic.get("queries"), tactic.get("keys")),
                          tactic.get("stages")};
  if (pipeline.queries % 64 != 0 || pipeline.warpgroups() < 1 || pipeline.warpgroups() > 3)
    refuse(tactic, "'queries' must be 64, 128 or 192");
  if (pipeline.keys % 16 != 0 || pipeline.keys < 16 || pipeline.keys > 256 ||
      !pipeline.fits_registers(*layer))
    refuse(tactic, "'keys' must be a multiple of 16 that a thread has registers for");
  if (pipeline.stages < 2 || pipeline.stages > most_stages) refuse(tactic, "'stages' must be from 2 to 4");
  return pipeline.recipe(*layer, {problem, tactic, target}, [&](Source& source) {
    const int64_t query_stages = pipeline.query_stages(*layer, target);
    const int64_t shared_bytes = pipeline.shared_bytes(*layer, query_stages);
    source.constant("STAGES", pipeline.stages);
    source.constant("QUERY_STAGES", query_stages);
    source.constant("SHARED_BYTES", shared_bytes);
    source.constant("READS_EARLY", pipeline.reads_early(*layer) ? 1 : 0);
    bind_heads(source, "q", *layer, Attention::q, pipeline.queries);
    bind_heads(source, "k", *layer, Attention::k, pipeline.keys);
    bind_heads(source, "v", *layer, Attention::v, pipeline.keys);
    declare_wgmma(source, {layer->type(), layer->type()}, pipeline.keys);
    declare_wgmma(source, {layer->type(), layer->type()}, pipeline.columns(*layer),
                  Operands::right_transposed);
    // Only a whole warpgroup can give up its registers.
    Stage stage = source.finish(kernel_file("attention_tma"), pipeline.blocks(*layer, target),
                                2 * pipeline.queries + (pipeline.warpgroups() == 1 ? 64 : 128));
    stage.shared_bytes = shared_bytes;
    return stage;
  });
}

}  // namespace

const Generator flash_tma_generator{"flash_tma", offer, generate};

}  // namespace ridgeline::cuda
