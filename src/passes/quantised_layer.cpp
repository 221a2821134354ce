#include "passes/quantised_layer.h"
#include "ops/activation.h"

#include <algorithm>

namespace ridgeline::passes {
namespace {

/// Whether its epilogue has f(a * x) = a * f(x) for every positive a, so that a scale may pass through it.
bool passes_scales(const Node& layer) {
  using Kind = Activation::Kind;
  const std::optional<Activation> found = Activation::of(*epilogue_of(layer.op));
  return found && (found->kind == Kind::none || found->kind == Kind::relu || found->kind == Kind::leaky_relu);
}

ValueId add_vector(Graph& graph, const std::vector<double>& values, DType type = DType::f32) {
  return graph.add_constant(Constant(Tensor::of_reals(type, {std::ssize(values)}, values)));
}

}  // namespace

std::optional<Constant> quantisable_weights(const Graph& graph, const Node& node) {
  if (quantised_of(node.op) == nullptr || is_8_bit(node.precision)) return std::nullopt;
  const Value& x = graph[node.inputs[Conv::x]];
  const Value& w = graph[node.inputs[Conv::w]];
  const ValueId bias = node.input(Conv::bias);
  const bool fits = computes_in_f32(x.type) && !x.constant && x.bytes() != 0 && w.bytes() != 0 &&
                    (std::holds_alternative<Conv>(node.op) || w.shape.size() == 2) &&
                    (bias == no_value || graph[bias].constant);
  return fits ? w.constant : std::nullopt;
}

int64_t groups_of(const Node& layer) {
  const auto* conv = std::get_if<Conv>(&layer.op);
  return conv != nullptr ? conv->groups : 0;
}

int64_t channel_axis(const Node& layer, const Sizes& shape) {
  return std::holds_alternative<Conv>(layer.op) ? 1 : std::ssize(shape) - 1;
}

bool has_padding(const Node& layer) {
  const auto* conv = std::get_if<Conv>(&layer.op);
  return conv != nullptr && (std::ranges::max(conv->pads_begin) > 0 || std::ranges::max(conv->pads_end) > 0);
}

bool suits_tensor_cores(const Graph& graph, const Node& layer) {
  const Sizes& x = graph[layer.inputs[Conv::x]].shape;
  const ValueId residual = layer.input(Conv::residual);
  return groups_of(layer) <= 1 && (groups_of(layer) == 0 || x.size() <= 4) &&
         x[channel_axis(layer, x)] % 4 == 0 &&
         (residual == no_value || graph[residual].shape == graph[layer.outputs[0]].shape);
}

bool takes_8_bit_residual(const Graph& graph, const Node& layer) {
  return passes_scales(layer) && graph[layer.inputs[Conv::residual]].shape == graph[layer.outputs[0]].shape;
}

Node quantised_layer(Graph& graph, Node layer, const Levels& input, const QuantisedWeights& weights,
                     int64_t weight_bits, const Levels* residual, const Levels* output) {
  std::vector<ValueId>& inputs = layer.inputs;
  inputs.resize(Conv::input_zero + 1, no_value);
  const auto channels = std::ssize(weights.steps);
  // The fewer steps follow the product, the faster it is, so all that can is folded into the scales and bias.
  const bool folds_input_zero = !has_padding(layer);
  const bool folds_output = output != nullptr && inputs[Conv::residual] == no_value && passes_scales(layer);
  const bool folds_output_zero = folds_output && epilogue_of(layer.op)->program.empty();

  std::vector<double> biases(channels), scales(channels), output_scales(channels);
  if (inputs[Conv::bias] != no_value) biases = graph[inputs[Conv::bias]].constant->load().reals();
  for (int64_t k = 0; k < channels; ++k) {
    const double output_step = output != nullptr ? output->encoding.step_of(k) : 1;
    // What 1 stands for in the sum that the activation is given.
    const double unit = residual != nullptr ? residual->encoding.step_of(k) : folds_output ? output_step : 1;
    scales[k] = double{input.encoding.step} * weights.steps[k] / unit;
    output_scales[k] = unit / output_step;
    biases[k] = (biases[k] + weights.drifts[k]) / unit;
    if (folds_input_zero) biases[k] -= scales[k] * input.encoding.zero * weights.level_sums[k];
    if (residual != nullptr) biases[k] -= residual->encoding.zero;
    if (folds_output_zero) biases[k] += output->encoding.zero;
  }

  inputs[Conv::x] = input.id;
  inputs[Conv::w] = graph.add_constant(weights.levels, graph[inputs[Conv::w]].name);
  inputs[Conv::bias] = add_vector(graph, biases);
  inputs[Conv::scales] = add_vector(graph, scales);
  if (residual != nullptr) inputs[Conv::residual] = residual->id;
  if (residual != nullptr || (output != nullptr && !folds_output)) {
    inputs[Conv::output_scales] = add_vector(graph, output_scales);
  }
  if (output != nullptr && output->encoding.zero != 0 && !folds_output_zero) {
    inputs[Conv::output_zero] = add_vector(graph, std::vector<double>(channels, output->encoding.zero));
  }
  if (input.encoding.zero != 0 && !folds_input_zero) {
    inputs[Conv::input_zero] = add_vector(graph, std::vector<double>(1, input.encoding.zero), DType::i32);
  }
  while (inputs.back() == no_value) inputs.pop_back();

  *quantised_of(layer.op) = {output != nullptr ? output->encoding.type : DType::f32, weight_bits};
  if (output != nullptr) layer.outputs = {output->id};
  layer.precision = input.encoding.type == DType::f8 ? Precision::fp8 : Precision::int8;
  return layer;
}

}  // namespace ridgeline::passes
