#include "passes/hoist_pointwise.h"

#include <algorithm>

#include "passes/match.h"

namespace ridgeline::passes {

void hoist_pointwise(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!std::holds_alternative<Pointwise>(node.op) || !target.on(knobs::fuse_through_views, node))
      return no_value;
    const auto is_tensor = [&](ValueId id) { return !scalar_of(rewriter, id); };
    if (std::ranges::count_if(node.inputs, is_tensor) != 1) return no_value;
    const ValueId tensor = *std::ranges::find_if(node.inputs, is_tensor);
    const auto chain = ViewChain::ending_in(rewriter, tensor);
    if (!chain || chain->views.empty() || !rewriter.made_by<Pointwise>(chain->source)) return no_value;
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& id : inputs) id = id == tensor ? chain->source : rewriter.reshape(id, {}, node.sources);
    const ValueId result = chain->replay(rewriter, rewriter.emit(node.op, inputs, node.sources));
    return rewriter.reshape(result, rewriter.shape(node.outputs[0]), node.sources);
  });
}

}  // namespace ridgeline::passes
