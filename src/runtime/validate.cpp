#include "runtime/validate.h"

#include <algorithm>
#include <cmath>

#include "base/assume.h"
#include "base/error.h"
#include "ops/infer.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

void require(bool holds, std::string_view subject, std::string_view fault) {
  if (!holds) throw InternalError("'{}' {}", subject, fault);
}

bool in_range(const Graph& graph, ValueId id) { return id >= 0 && id < std::ssize(graph.values); }

void validate_value(const Graph& graph, const Value& value) {
  const BasicLayout<Sizes>& layout = value.layout;
  require(std::ranges::all_of(value.shape, [](const Size& size) { return size.most() >= 0; }) &&
              layout.strides.size() == value.shape.size() &&
              (layout.block == 0 ||
               (layout.block > 0 && value.shape.size() >= 2 && value.shape[1] % layout.block == 0)),
          value.name, "has no valid shape and layout");
  require(value.storage == no_value ||
              (in_range(graph, value.storage) && graph[value.storage].storage == no_value),
          value.name, "is a view of nothing");
  const Value& owner = value.storage == no_value ? value : graph[value.storage];
  require(size_of(owner.type) == size_of(value.type), value.name, "has another type than its memory");
  // Each call checks those that are open.
  if (element_count(value.shape) == 0 || !value.shape.is_fixed() || !layout.strides.is_fixed() ||
      !value.offset.is_fixed() || !owner.shape.is_fixed())
    return;
  const auto is_near = [](double step, double steps) { return std::abs(step * steps) < 0x1p56; };
  require(is_near(value.offset, 1) && std::ranges::equal(layout.strides, value.shape, is_near), value.name,
          "reaches past any memory");
  const Reach reach = reach_of(value.shape, {layout.strides, layout.block});
  require(value.offset + reach.begin >= 0 && value.offset + reach.end <= element_count(owner.shape),
          value.name, "reaches outside its memory");
}

void validate_node(const Graph& graph, const Node& node, std::vector<bool>& written) {
  require(!node.sources.empty(), node.name, "comes from no ONNX node");
  for (const ValueId id : node.inputs) {
    require(id == no_value || (in_range(graph, id) && written[id]), node.name,
            "reads a value that is not yet written");
  }
  const ValueTypes outputs = infer_values(node.op, graph.types_of(node.inputs));
  require(!outputs.empty() && outputs.size() == node.outputs.size(), node.name,
          "has the wrong number of outputs");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueId id = node.outputs[i];
    require(in_range(graph, id) && !written[id], node.name, "writes a value twice");
    require(assume_same(graph[id].shape, outputs[i].shape), node.name, "has an output of the wrong shape");
    const ValueId storage = graph.storage_of(id);
    require(is_view(node.op) ? storage == graph.storage_of(node.inputs[0]) || graph[id].bytes() == 0
                             : !written[storage],
            node.name, "has an output in the wrong memory");
    written[id] = true;
  }
}

}  // namespace

void validate_lowered(const Graph& graph) {
  std::vector<bool> written;
  for (const Value& value : graph.values) {
    validate_value(graph, value);
    written.push_back(value.constant.has_value());
  }
  for (const Port& port : graph.inputs) {
    require(in_range(graph, port.value) && graph[port.value].storage == no_value && !written[port.value],
            port.name, "is no input");
    written[port.value] = true;
  }
  for (const Node& node : graph.nodes) validate_node(graph, node, written);
  for (const Port& port : graph.outputs) {
    require(in_range(graph, port.value) && written[port.value], port.name, "is never written");
    require(is_row_major(graph[port.value].shape, graph[port.value].layout), port.name, "is not row-major");
  }
}

bool has_layers_of(const Plan& plan, const Graph& graph) {
  return std::ranges::equal(plan.layers, layer_nodes(graph), [&](const Plan::Layer& layer, size_t index) {
    const Node& node = graph.nodes[index];
    return layer.name == node.name && layer.op == op_name(node.op) && layer.precision == node.precision;
  });
}

}  // namespace ridgeline
