#include "support/run_graph.h"

#include "base/error.h"
#include "ops/evaluate.h"

namespace ridgeline::testing {

std::vector<Tensor> run_graph(const Graph& graph, const std::vector<Tensor>& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    throw InternalError("the graph has {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  OptionalTensors values(graph.values.size());
  const auto write = [&](ValueId id, const Tensor& tensor) {
    if (tensor.type() != graph[id].type || tensor.shape() != graph[id].shape) {
      throw InternalError("value {} is {} {}, but is given {} {}", id, name_of(graph[id].type),
                          shape_text(graph[id].shape), name_of(tensor.type()), shape_text(tensor.shape()));
    }
    values[id] = tensor;
  };
  const auto read = [&](ValueId id) {
    if (!values[id] && graph[id].constant) write(id, graph[id].constant->load());
    if (!values[id]) throw InternalError("value {} is read before it is written", id);
    return *values[id];
  };

  for (size_t i = 0; i < inputs.size(); ++i) write(graph.inputs[i].value, inputs[i]);
  for (const Node& node : graph.nodes) {
    OptionalTensors operands;
    for (const ValueId id : node.inputs) {
      operands.push_back(id == no_value ? std::nullopt : std::optional(read(id)));
    }
    std::vector<DType> types;
    for (const ValueId id : node.outputs) types.push_back(graph[id].type);
    const std::vector<Tensor> results = evaluate(node.op, operands, types);
    for (size_t i = 0; i < node.outputs.size(); ++i) write(node.outputs[i], results.at(i));
  }
  std::vector<Tensor> outputs;
  for (const Port& port : graph.outputs) outputs.push_back(read(port.value));
  return outputs;
}

}  // namespace ridgeline::testing
