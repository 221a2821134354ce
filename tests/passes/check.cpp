#include "check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/abilities.h"
#include "cuda/abilities.h"
#include "knobs/route_text.h"
#include "ops/evaluate.h"

namespace ridgeline::test {
namespace {

/// Floats in [-1, 1], and integers that are 0 or 1. The first row of a mask hides everything.
std::vector<Tensor> sample_inputs(const Graph& graph) {
  std::mt19937 random(7);
  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs) {
    const Value& value = graph[port.value];
    std::vector<double> values(element_count(value.shape));
    for (size_t i = 0; i < values.size(); ++i) {
      const bool hidden = value.shape.size() > 1 && value.shape[0] > 1 && i < values.size() / value.shape[0];
      values[i] = is_float(value.type) ? static_cast<double>(random() % 2001) / 1000 - 1
                                       : !hidden && random() % 3 != 0;
    }
    inputs.push_back(Tensor::of_reals(value.type, value.shape, values));
  }
  return inputs;
}

/// Runs `graph` as an engine would: views do nothing, and every value is read from its storage by its
/// strides. Before lowering no value has a storage, and views are evaluated like the rest.
std::vector<Tensor> execute(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<std::optional<Tensor>> memory(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) memory[graph.inputs[i].value] = inputs[i];
  const auto read = [&](ValueId id) {
    const Value& value = graph[id];
    if (value.constant) return value.constant->load();
    return gather_elements(memory[graph.storage_of(id)]->bytes().data() + value.offset * size_of(value.type),
                           value, {value.layout.strides, value.layout.block});
  };
  for (const Node& node : graph.nodes) {
    const auto* concat = std::get_if<Concat>(&node.op);
    if (concat != nullptr ? concat->in_place : is_view(node.op) && graph[node.outputs[0]].storage != no_value)
      continue;
    OptionalTensors operands;
    for (const ValueId id : node.inputs)
      operands.push_back(id == no_value ? std::nullopt : std::optional(read(id)));
    std::vector<DType> types;
    for (const ValueId id : node.outputs) types.push_back(graph[id].type);
    const std::vector<Tensor> results = evaluate(node.op, operands, types);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value& value = graph[node.outputs[i]];
      const ValueId owner = graph.storage_of(node.outputs[i]);
      if (!memory[owner]) memory[owner] = Tensor(graph[owner].type, graph[owner].shape);
      scatter_elements(results[i], memory[owner]->bytes().data() + value.offset * size_of(value.type),
                       {value.layout.strides, value.layout.block});
    }
  }
  std::vector<Tensor> outputs;
  for (const Port& port : graph.outputs) outputs.push_back(read(port.value));
  return outputs;
}

/// The relative L2 error. It is infinite unless NaNs and infinities agree.
double error_of(const Tensor& given, const Tensor& wanted) {
  double error = 0;
  double size = 1e-300;
  const std::vector<double> values = given.reals();
  const std::vector<double> references = wanted.reals();
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isfinite(values[i]) && std::isfinite(references[i])) {
      error += std::pow(values[i] - references[i], 2);
      size += std::pow(references[i], 2);
    } else if (values[i] != references[i] && !(std::isnan(values[i]) && std::isnan(references[i]))) {
      return HUGE_VAL;
    }
  }
  return std::sqrt(error / size);
}

/// What the narrowest type in either graph, and the tanh GELU, may cost.
double tolerance_of(const Graph& original, const Graph& result, const std::string& route) {
  double tolerance = route.find("tanh") == std::string::npos ? 2e-5 : 2e-3;
  if (route.find("int8") != std::string::npos &&
      std::ranges::count(result.nodes, Precision::int8, &Node::precision) > 0)
    tolerance = 4e-2;
  if (std::ranges::count(result.nodes, Precision::fp8, &Node::precision) > 0) tolerance = 0.12;
  for (const Graph* graph : {&original, &result}) {
    for (const Value& value : graph->values) {
      tolerance = std::max(tolerance, value.type == DType::bf16 ? 8e-2 : value.type == DType::f16 ? 1e-2 : 0);
    }
  }
  return tolerance;
}

}  // namespace

DeviceInfo cpu() {
  return {.kind = DeviceKind::cpu,
          .architecture = "avx2",
          .channel_block = 8,
          .abilities = ridgeline::cpu::abilities("avx2")};
}

DeviceInfo gpu() {
  DeviceInfo device = fusing_gpu();
  device.abilities.fused_loops = device.abilities.fused_gemms = false;
  device.abilities.blocks = {"means"};
  return device;
}

DeviceInfo fusing_gpu() {
  return {.kind = DeviceKind::cuda,
          .architecture = "sm_90",
          .precisions = {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16},
          .abilities = cuda::abilities(90)};
}

std::vector<InputScale> scales_of(const Net& net) {
  Graph graph = net.graph;
  graph.outputs.clear();
  for (const Node& node : graph.nodes) {
    if (quantised_of(node.op) != nullptr) graph.outputs.push_back({node.sources[0], node.inputs[0]});
  }
  const std::vector<Tensor> seen = execute(graph, sample_inputs(graph));
  std::vector<InputScale> scales;
  for (size_t i = 0; i < seen.size(); ++i) {
    std::vector<double> values = seen[i].reals();
    values.push_back(0);
    const auto [low, high] = std::ranges::minmax(values);
    const double step = (high - low) / 255;
    scales.push_back(
        {graph.outputs[i].name, static_cast<float>(step), static_cast<int>(std::lround(-low / step))});
  }
  return scales;
}

Lowered lowered(const Net& net, const std::string& route, const DeviceInfo& device,
                const Findings& findings) {
  Lowered result = lower(net.graph, parse_route(route), device, findings);
  const auto context = [&] {
    return route + "\n" + graph_text(net.graph) + "became\n" + graph_text(result.graph);
  };
  const std::vector<std::string> broken = broken_rules(result.graph, net.graph, device);
  EXPECT_EQ(broken, std::vector<std::string>{}) << context();
  if (!broken.empty()) return result;

  const std::vector<Tensor> inputs = sample_inputs(net.graph);
  const std::vector<Tensor> wanted = execute(net.graph, inputs);
  const std::vector<Tensor> given = execute(result.graph, inputs);
  for (size_t i = 0; i < wanted.size(); ++i) {
    EXPECT_LE(error_of(given[i], wanted[i]), tolerance_of(net.graph, result.graph, route))
        << "output " << i << " under " << context();
  }
  return result;
}

std::string layers(const Net& net, const std::string& route, const DeviceInfo& device) {
  return layers_of(lowered(net, route, device).graph);
}

std::string layers(const Shape& shape, const std::function<V(V)>& make, const std::string& route,
                   const DeviceInfo& device) {
  Net net;
  return layers(net.output(make(net.input(shape))), route, device);
}

}  // namespace ridgeline::test
