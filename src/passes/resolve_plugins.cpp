#include "passes/resolve_plugins.h"

#include <map>

#include "knobs/graph_knobs.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

bool keeps_kernel(const PluginOp& op, const Node& node, const Target& target) {
  const DeviceKind kind = target.device.kind;
  const bool has_kernel = kind == DeviceKind::cuda ? op.on_cuda : op.on_cpu;
  // The reference shares no kernel with the engines that it judges.
  if (op.has_body)
    return has_kernel && kind != DeviceKind::reference && target.on(knobs::plugin_kernels, node);
  if (has_kernel) return true;
  throw UserError("node '{}' ({}): plugin '{}' has neither a kernel for the {} device nor a body",
                  node.sources[0], op.type, op.plugin, name_of(kind));
}

}  // namespace

void resolve_plugins(Graph& graph, const Target& target) {
  std::map<ValueId, ValueId> by_body;
  const auto replace = [&](ValueId& id) {
    if (const auto found = by_body.find(id); found != by_body.end()) id = found->second;
  };
  bool has_plugins = false;
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, replace);
    auto* op = std::get_if<PluginOp>(&node.op);
    if (op == nullptr) continue;
    has_plugins = true;
    const size_t own_inputs = node.inputs.size() - (op->has_body ? node.outputs.size() : 0);
    if (!keeps_kernel(*op, node, target)) {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const ValueId result = by_body[node.outputs[i]] = node.inputs[own_inputs + i];
        if (graph[result].name.empty()) graph[result].name = graph[node.outputs[i]].name;
      }
    }
    node.inputs.resize(own_inputs);
    op->has_body = false;
  }
  for (Port& port : graph.outputs) replace(port.value);
  if (has_plugins) remove_dead_nodes(graph);
}

}  // namespace ridgeline::passes
