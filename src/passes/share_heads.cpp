#include "passes/share_heads.h"

#include "knobs/graph_knobs.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

struct Repeated {
  ValueId source;
  int64_t times;
};

/// Whether B,H,T,D is a reshaped Expand along one axis, which lies just outside T and within H.
std::optional<Repeated> repeated_heads(const Rewriter& graph, ValueId id) {
  const Sizes heads = graph.shape(id);
  while (graph.made_by<Reshape>(id)) id = graph.producer(id)->inputs[0];
  if (!graph.made_by<Expand>(id) || !heads[1].is_fixed()) return std::nullopt;
  const ValueId source = graph.producer(id)->inputs[0];
  const Sizes to = graph.shape(id);
  Sizes from = with_rank(graph.shape(source), to.size());
  const auto [own, spread] = std::ranges::mismatch(from, to);
  if (own == from.end() || *own != 1 || !spread->is_fixed()) return std::nullopt;
  *own = *spread;
  const int64_t times = *spread;
  const bool fits = from == to && times > 1 && heads[1] % times == 0 &&
                    element_count(Sizes(spread + 1, to.end())) == heads[2] * heads[3];
  return fits ? std::optional(Repeated{source, times}) : std::nullopt;
}

}  // namespace

void share_heads(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!std::holds_alternative<Attention>(node.op) || !target.on(knobs::fuse_attention_inputs, node))
      return no_value;
    const std::optional<Repeated> keys = repeated_heads(rewriter, node.inputs[Attention::k]),
                                  values = repeated_heads(rewriter, node.inputs[Attention::v]);
    if (!keys || !values || keys->times != values->times) return no_value;
    std::vector<ValueId> inputs = node.inputs;
    for (const auto& [index, source] :
         {std::pair(Attention::k, keys->source), {Attention::v, values->source}}) {
      Sizes shape = rewriter.shape(inputs[index]);
      shape[1] = shape[1] / keys->times;
      inputs[index] = rewriter.reshape(source, shape, node.sources);
    }
    return rewriter.emit(node.op, inputs, node.sources);
  });
}

}  // namespace ridgeline::passes
