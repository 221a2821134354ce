#include "onnx/lone_node.h"

#include "onnx/call.h"

namespace ridgeline::importer {

std::vector<ValueId> LoneNode::call(const std::string& type, const std::vector<ValueId>& inputs,
                                    const Attributes& attributes, size_t outputs) {
  NodeRecord node{name_, type, {}, std::vector<std::string>(outputs), attributes};
  for (const ValueId x : inputs) node.inputs.push_back(x == no_value ? "" : graph()[x].name);
  const StageRunner no_runner;
  Stager stager(graph(), no_runner, {});
  Sequences sequences;
  return Call::convert(graph(), node,
                       {23, inputs, std::vector(outputs, true), nullptr, sizes(), stager, sequences});
}

}  // namespace ridgeline::importer
