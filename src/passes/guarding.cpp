#include "passes/guarding.h"

#include <algorithm>
#include <ranges>

#include "ir/emit.h"
#include "knobs/fitting_knobs.h"

namespace ridgeline::passes {
namespace {

/// Rounded weights hurt most in the small layers, whose few terms do not average their errors away. So the
/// wide path has a second byte for each weight of the smallest, up to this share of all, or this many.
constexpr int64_t refined_part = 10, always_refined = 4096;

Constant in_shape(const Constant& constant, const Shape& shape) {
  if (constant.shape() == shape) return constant;
  return recipe_of({Reshape{shape}, {constant}}, {constant.type(), shape});
}

Constant floats_in_shape(const std::vector<float>& values, const Shape& shape) {
  return Constant(Tensor::of_reals(DType::f32, shape, {values.begin(), values.end()}));
}

/// The floats that `weights` stand for. The other two are as in WeightOptions.
Constant rounded_weights(const QuantisedWeights& weights, int64_t groups, const std::vector<float>& factors) {
  const Constant& levels = weights.levels;
  const WeightMap map(levels.shape(), groups);
  Shape shape = levels.shape(), by_output{map.outputs}, by_input{map.inputs, 1};
  if (groups > 0 && factors.empty()) {
    by_output.resize(shape.size(), 1);
  } else if (groups > 0) {
    const int64_t width = map.inputs / groups;
    shape = {groups, map.outputs / groups, width, map.depth / width};
    by_output = {groups, shape[1], 1, 1}, by_input = {groups, 1, width, 1};
  }
  OptionalConstants inputs{in_shape(levels, shape), floats_in_shape(weights.steps, by_output)};
  Pointwise program;
  const int64_t level = program.convert(program.input(0, levels.type()), DType::f32);
  program.results = {program.call(Fn::mul, {level, program.input(1, DType::f32)})};
  if (!factors.empty()) {
    inputs.emplace_back(floats_in_shape(factors, by_input));
    program.results = {program.call(Fn::div, {program.results[0], program.input(2, DType::f32)})};
  }
  return in_shape(recipe_of({program, inputs}, {DType::f32, shape}), levels.shape());
}

/// `rounded`, plus what it lacks of `exact` in 8 bits more.
Constant refined_weights(const Constant& rounded, const Constant& exact, int64_t groups) {
  const auto combined = [](Fn fn, const Constant& a, const Constant& b) {
    return recipe_of({Pointwise::apply(fn, {DType::f32, DType::f32}), {a, b}}, {DType::f32, a.shape()});
  };
  const QuantisedWeights rest =
      quantise_weights(combined(Fn::sub, exact.converted(DType::f32), rounded), {.groups = groups});
  return rest.finite ? combined(Fn::add, rounded, rounded_weights(rest, groups, {})) : rounded;
}

/// The layers that get refined weights, by their outputs.
std::set<ValueId> smallest_layers(const std::map<ValueId, QuantisedChoice>& choices) {
  std::vector<std::pair<int64_t, ValueId>> sizes;
  int64_t total = 0;
  for (const auto& [output, choice] : choices) {
    if (!choice.is_calibrated) continue;
    total += sizes.emplace_back(element_count(choice.weights->levels.shape()), output).first;
  }
  std::ranges::sort(sizes);
  std::set<ValueId> smallest;
  int64_t room = std::max(total / refined_part, always_refined);
  for (const auto& [size, output] : sizes) {
    room -= size;
    if (room >= 0) smallest.insert(output);
  }
  return smallest;
}

}  // namespace

void Guarding::apply(Graph& graph, std::map<ValueId, QuantisedChoice>& choices) {
  const std::set<ValueId> refined = smallest_layers(choices);
  std::vector<bool> reaches(graph.values.size());
  for (Node& node : std::views::reverse(graph.nodes)) {
    const auto choice = node.outputs.empty() ? choices.end() : choices.find(node.outputs[0]);
    const bool is_calibrated = choice != choices.end() && choice->second.is_calibrated;
    if (is_calibrated) reaches[node.inputs[Conv::x]] = true;
    // What a body gives may come round to its next trip.
    if (std::holds_alternative<Leave>(node.op) ||
        std::ranges::any_of(node.outputs, [&](ValueId id) -> bool { return reaches[id]; })) {
      for (const ValueId id : node.inputs) {
        if (id != no_value) reaches[id] = true;
      }
    }
    if (!is_calibrated || !widens) continue;
    const Value weights = graph[node.inputs[Conv::w]];
    Constant floats = rounded_weights(*choice->second.weights, groups_of(node), choice->second.input.factors);
    if (refined.contains(choice->first)) floats = refined_weights(floats, *weights.constant, groups_of(node));
    node.inputs[Conv::w] = graph.add_constant(floats.converted(weights.type), weights.name);
    choices.erase(choice);
  }
  if (std::ranges::none_of(std::views::values(choices), &QuantisedChoice::is_calibrated)) return;
  for (const Port& port : graph.inputs) {
    if (reaches[port.value] && holds_magnitudes(graph[port.value].type)) inputs.push_back(port.name);
  }
}

Route wide_route(const Route& route) {
  Route wide;
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob != &knobs::precision && setting.knob != &knobs::fallback)
      wide = wide.with(*setting.knob, setting.value, setting.glob);
  }
  return wide;
}

void share_16_bit_constants(Graph& wide, const Graph& narrow) {
  std::set<Hash> held;
  for (const Value& value : narrow.values) {
    if (value.constant) held.insert(value.constant->id());
  }
  for (Value& value : wide.values) {
    if (!value.constant || value.type != DType::f32 || held.contains(value.constant->id())) continue;
    for (const DType type : {DType::f16, DType::bf16}) {
      if (const Constant copy = value.constant->converted(type); held.contains(copy.id()))
        value.constant = copy.converted(DType::f32);
    }
  }
}

}  // namespace ridgeline::passes
