#include "data/random_inputs.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <random>

namespace ridgeline {
namespace {

/// Stands for a value that indexes nothing.
constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();

void lower(int64_t& bound, int64_t to) { bound = std::min(bound, std::max<int64_t>(to, 0)); }

/// The largest value of a step of `node`'s program that is an integer constant.
std::optional<int64_t> largest_constant(const Graph& graph, const Node& node, const Instruction& step) {
  if (is_float(step.type)) return std::nullopt;
  if (step.fn == Fn::constant) return step.integer;
  if (step.fn != Fn::input) return std::nullopt;
  const Value& value = graph[node.inputs[step.integer]];
  if (!value.constant || element_count(value.shape) == 0) return std::nullopt;
  return std::ranges::max(value.constant->load().integers());
}

/// Carries the bounds on `node`'s outputs back to its inputs, through the arithmetic that indices commonly
/// get.
void bound_pointwise(const Graph& graph, const Node& node, const Pointwise& op,
                     std::vector<int64_t>& bounds) {
  std::vector<int64_t> most(op.program.size(), unbounded);
  for (size_t i = 0; i < op.results.size(); ++i) lower(most[op.results[i]], bounds[node.outputs[i]]);
  for (size_t i = op.program.size(); i-- > 0;) {
    const Instruction& step = op.program[i];
    if (most[i] == unbounded || step.type == DType::boolean) continue;
    switch (step.fn) {
      case Fn::input: lower(bounds[node.inputs[step.integer]], most[i]); break;
      case Fn::select: lower(most[step.operands[1]], most[i]), lower(most[step.operands[2]], most[i]); break;
      case Fn::min:
      case Fn::max: lower(most[step.operands[1]], most[i]); [[fallthrough]];
      case Fn::cast:
      case Fn::abs:
      case Fn::relu:
      case Fn::sub:
      case Fn::div:
      case Fn::mod: lower(most[step.operands[0]], most[i]); break;
      case Fn::add:
      case Fn::mul:
        for (const size_t side : {0, 1}) {
          const auto other = largest_constant(graph, node, op.program[step.operands[1 - side]]);
          if (!other) continue;
          lower(most[step.operands[side]], step.fn == Fn::add ? most[i] - std::max<int64_t>(*other, 0)
                                                              : most[i] / std::max<int64_t>(*other, 1));
        }
        break;
      default: break;
    }
  }
}

/// For each value, the most that its elements may be if every Gather is to stay inside its table.
std::vector<int64_t> index_bounds(const Graph& graph) {
  std::vector<int64_t> bounds(graph.values.size(), unbounded);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const int64_t result = bounds[node->outputs.front()];
    if (const auto* pointwise = std::get_if<Pointwise>(&node->op)) {
      bound_pointwise(graph, *node, *pointwise, bounds);
    } else if (const auto* gather = std::get_if<Gather>(&node->op)) {
      lower(bounds[node->inputs[0]], result);
      lower(bounds[node->inputs[1]], graph[node->inputs[0]].shape[gather->axis].typical() - 1);
    } else if (is_view(node->op) || std::holds_alternative<Concat>(node->op) ||
               std::holds_alternative<Pad>(node->op)) {
      for (const ValueId input : node->inputs) lower(bounds[input], result);
    } else if (is_control(node->op)) {
      for (size_t i = 0; i < node->inputs.size(); ++i)
        lower(bounds[node->inputs[i]], bounds[node->outputs[i % node->outputs.size()]]);
    }
  }
  return bounds;
}

bool is_named_mask(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name.find("mask") != std::string::npos;
}

RandomInput plan_input(const std::string& name, const TensorType& type, int64_t bound) {
  using Kind = RandomInput::Kind;
  if (type.type == DType::boolean) return {type, Kind::mask};
  if (bound != unbounded) {
    // Conversion saturates, so this is the largest integer that the type holds, or near it for a float.
    const int64_t held = Tensor::of_reals(type.type, {}, {0x1p62}).integers().front();
    return {type, Kind::uniform, 0, std::min(bound, held)};
  }
  if (is_named_mask(name)) return {type, Kind::mask};
  if (is_float(type.type)) return {type, Kind::normal};
  if (type.type == DType::u8) return {type, Kind::uniform, 0, 255};
  if (type.type == DType::i8) return {type, Kind::uniform, -128, 127};
  // 0 and 1 are valid as a mask, a count, or an index whose table was not found.
  return {type, Kind::mask};
}

Tensor draw(const RandomInput& input, std::mt19937_64& random) {
  const Shape& shape = input.type.shape;
  if (input.kind == RandomInput::Kind::normal) {
    const Tensor values(DType::f32, shape);
    std::normal_distribution<float> normal;
    for (float& value : values.elements<float>()) value = normal(random);
    return values.converted(input.type.type);
  }
  const Tensor values(DType::i64, shape);
  const std::span<int64_t> elements = values.elements<int64_t>();
  if (input.kind == RandomInput::Kind::uniform) {
    std::uniform_int_distribution<int64_t> uniform(input.least, input.most);
    for (int64_t& element : elements) element = uniform(random);
  } else {
    const int64_t width = shape.empty() ? 1 : shape.back();
    std::uniform_int_distribution<int64_t> length(ceil_div(width, 2), width);
    for (int64_t row = 0; row < std::ssize(elements); row += width) {
      const int64_t ones = length(random);
      for (int64_t i = 0; i < width; ++i) elements[row + i] = i < ones ? 1 : 0;
    }
  }
  return values.converted(input.type.type);
}

}  // namespace

std::vector<RandomInput> plan_random_inputs(const Graph& graph, const InputShapes& shapes) {
  const std::vector<int64_t> bounds = index_bounds(graph);
  const InputShapes all = graph.typical_shapes(shapes);
  std::vector<RandomInput> inputs;
  for (const Port& port : graph.inputs)
    inputs.push_back(plan_input(port.name, {graph[port.value].type, all.at(port.name)}, bounds[port.value]));
  return inputs;
}

std::vector<Tensor> draw_inputs(const std::vector<RandomInput>& inputs, uint64_t seed, uint64_t index) {
  std::mt19937_64 random(combine({0, seed}, {0, index}).low);
  std::vector<Tensor> tensors;
  for (const RandomInput& input : inputs) tensors.push_back(draw(input, random));
  return tensors;
}

}  // namespace ridgeline
