#include "backends/cuda/jit/attention_tiles.h"

#include <algorithm>

#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t survey_rows = 16;
/// The keys and values that stay in the L2 cache while their queries come and go.
constexpr int64_t section_bytes = int64_t{20} << 20;

int64_t survey_count(const AttentionLayer& layer) {
  if (layer.batch * layer.heads * layer.queries == 0) return 0;
  return (layer.mask_follows(0) ? layer.batch : 1) * (layer.mask_follows(1) ? layer.heads : 1) *
         (layer.mask_follows(2) ? ceil_div(layer.queries, survey_rows) : 1);
}

/// Where later queries may see more keys, heads are taken in sections of about equal size.
int64_t section_of(const AttentionLayer& layer) {
  const int64_t all = std::max<int64_t>(layer.batch * layer.heads, 1);
  const int64_t bytes =
      layer.keys * (layer.depth + layer.width) * static_cast<int64_t>(size_of(layer.type()));
  return ceil_div(all, ceil_div(all * bytes / layer.group + 1, section_bytes));
}

AttentionSource start(const AttentionTiles& tiles, const AttentionLayer& layer, const Request& request,
                      const AttentionForm& form) {
  AttentionSource source(layer, request, form);
  const bool open = source.passes_lengths || is_open(layer.problem);
  const Attention& op = layer.attention;
  const bool has_behind = op.behind != Attention::unbounded;
  source.constant("QUERIES", tiles.queries);
  source.constant("KEYS", tiles.keys);
  source.constant("COLUMNS", AttentionTiles::columns(layer));
  // Whether no step reaches past the last key, or past its task's last but for a bound ahead.
  const bool whole =
      !open && layer.keys % tiles.keys == 0 && !has_behind && !tiles.surveys && tiles.split == 1;
  source.constant("WHOLE_STEPS", whole ? 1 : 0);
  if (!tiles.surveys && (has_behind || op.farthest_ahead() == Attention::unbounded)) {
    source.constant("SECTION", 1);
  } else if (open) {
    source.number("SECTION", section_of(layer));
  } else {
    source.constant("SECTION", section_of(layer));
  }
  const auto size = static_cast<int64_t>(size_of(request.output().type));
  source.constant("Y_V", std::min<int64_t>(row_alignment(request.output()) / size, size == 4 ? 2 : 4));
  source.constant("SURVEY_ROWS", survey_rows);
  for (size_t axis = 0; const char* name : {"MASK_BY_BATCH", "MASK_BY_HEAD", "MASK_BY_QUERY"})
    source.constant(name, tiles.surveys && layer.mask_follows(axis++) ? 1 : 0);
  if (tiles.surveys)
    source.bind("surveys", Slot::workspace(form.stores_parts ? parts_bytes(layer, tiles.split) : 0),
                DType::i32);
  return source;
}

}  // namespace

std::string_view AttentionTiles::obstacle(const std::optional<AttentionLayer>& layer) {
  if (!layer || layer->appends) return "it is for attention";
  const auto is_fit = [&](const Operand& operand) {
    return row_alignment(operand) > 0 && !size_at(operand, 3).open && operand.shape[3] > 0 &&
           operand.shape[3] <= 512;
  };
  for (const size_t index : {Attention::q, Attention::k, Attention::v}) {
    if (layer->input(index).type != layer->type() || !computes_in_f32(layer->type()))
      return "it is for FP32 and 16 bits";
    if (!is_fit(layer->input(index))) return "it takes dense heads of a fixed width, up to 512";
  }
  return is_fit(layer->problem.outputs[0]) && layer->keys > 0 ? ""
                                                              : "it needs keys, and a dense head to write";
}

std::string_view AttentionTiles::excuse(const AttentionLayer& layer, const LayerKnobs& knobs,
                                        const Target& target) {
  if (knobs.get(knobs::attention_kernel) == "plain") return "knob attention_kernel is plain";
  return decode_generator.offer(layer.problem, knobs, target).candidates.empty()
             ? ""
             : "with so few queries, 'decode' is quicker";
}

AttentionTiles AttentionTiles::of(const Tactic& tactic, int64_t queries, int64_t keys) {
  return {queries, keys, tactic.get("split") == 0 ? 1 : power_setting(tactic, "split", 2, most_splits),
          tactic.get("survey") != 0};
}

bool AttentionTiles::is_worth_surveying(const AttentionLayer& layer) {
  // A mask for each head is a bias, which hides nothing.
  return !layer.terms().empty() && !layer.mask_follows(1) && layer.most_keys(64) >= 384 &&
         layer.batch * layer.heads * layer.queries * layer.keys >= int64_t{1} << 22;
}

Tactic AttentionTiles::named_in(Tactic tactic) const {
  if (split > 1) tactic.settings["split"] = split;
  if (surveys) tactic.settings["survey"] = 1;
  return tactic;
}

Recipe AttentionTiles::recipe(const AttentionLayer& layer, const Request& request,
                              const std::function<Stage(Source&)>& complete) const {
  if (surveys && layer.terms().empty()) refuse(request.tactic, "there is no mask to survey");
  // A kernel for FP32 takes longer to compile than all others of a transformer.
  const AttentionForm form{split, split > 1, true, layer.type() == DType::f32};
  AttentionSource source = start(*this, layer, request, form);
  Recipe made{.workspace_bytes = form.stores_parts ? parts_bytes(layer, split) : 0};
  if (surveys) {
    made.stages.push_back(source.finish(kernel_file("attention_survey"), survey_count(layer),
                                        layer.mask_follows(2) ? 32 * survey_rows : 32));
    made.workspace_bytes += survey_count(layer) * 4 * 8;
  }
  made.stages.push_back(complete(source));
  if (made.stages.back().shared_bytes > request.target.shared_bytes)
    refuse(request.tactic, "it needs more shared memory than the device has");
  if (form.stores_parts) made.stages.push_back(merging_stage(layer, request, form));
  return made;
}

}  // namespace ridgeline::cuda
