#include "ops/activation.h"

#include <algorithm>
#include <cmath>

namespace ridgeline {
namespace {

using Kind = Activation::Kind;

constexpr int longest_chain = 8;

struct Function {
  Kind kind;
  Fn fn;
};
constexpr Function functions[] = {{Kind::relu, Fn::relu},          {Kind::leaky_relu, Fn::leaky_relu},
                                  {Kind::sigmoid, Fn::sigmoid},    {Kind::hard_sigmoid, Fn::hard_sigmoid},
                                  {Kind::silu, Fn::silu},          {Kind::hard_swish, Fn::hard_swish},
                                  {Kind::tanh, Fn::tanh},          {Kind::gelu, Fn::gelu},
                                  {Kind::gelu_tanh, Fn::gelu_tanh}};

/// `before`, and then held above or below `bound`.
std::optional<Activation> clamped(const Activation& before, bool from_above, double bound) {
  if (before.kind != Kind::none && !before.clamps()) return std::nullopt;
  double low = before.kind == Kind::none ? -INFINITY : before.alpha;
  double high = before.kind == Kind::clip ? before.beta : INFINITY;
  from_above ? high = std::min(high, bound) : low = std::max(low, bound);
  if (low > high) return std::nullopt;
  return low == 0 && high == INFINITY ? Activation{Kind::relu} : Activation{Kind::clip, low, high};
}

/// The activation that gives instruction `index`, in at most `calls` calls.
std::optional<Activation> matched(const Pointwise& epilogue, int64_t index, int calls) {
  const Instruction& step = epilogue.program[index];
  if (step.fn == Fn::input) return Activation{};
  std::vector<int64_t> varying;
  std::vector<double> numbers;
  for (const int64_t operand : step.operands) {
    const Instruction& given = epilogue.program[operand];
    given.fn == Fn::constant && !std::isnan(given.real) ? numbers.push_back(given.real)
                                                        : varying.push_back(operand);
  }
  const auto before =
      varying.size() == 1 && calls > 0 ? matched(epilogue, varying[0], calls - 1) : std::nullopt;
  if (!before) return std::nullopt;
  numbers.resize(2);
  if (step.fn == Fn::min || step.fn == Fn::max || step.fn == Fn::relu)
    return clamped(*before, step.fn == Fn::min, numbers[0]);
  const auto* function = std::ranges::find(functions, step.fn, &Function::fn);
  if (function == std::end(functions) || before->kind != Kind::none || varying[0] != step.operands[0])
    return std::nullopt;
  return Activation{function->kind, numbers[0], numbers[1]};
}

}  // namespace

std::optional<Activation> Activation::of(const Pointwise& epilogue) {
  if (epilogue.program.empty()) return Activation{};
  return matched(epilogue, epilogue.results[0], longest_chain);
}

Pointwise Activation::epilogue() const {
  Pointwise made;
  if (kind == Kind::none) return made;
  const auto number = [&](double value) { return made.constant(value, DType::f32); };
  std::vector<int64_t> operands{made.input(0, DType::f32)};
  if (kind == Kind::clip) {
    made.results = {made.call(Fn::min, {made.call(Fn::max, {operands[0], number(alpha)}), number(beta)})};
    return made;
  }
  const Fn fn = std::ranges::find(functions, kind, &Function::kind)->fn;
  if (traits_of(fn).operands > 1) operands.push_back(number(alpha));
  if (traits_of(fn).operands > 2) operands.push_back(number(beta));
  made.results = {made.call(fn, operands)};
  return made;
}

bool is_activation(const Pointwise& epilogue, Activation::Kind kind) {
  const std::optional<Activation> found = Activation::of(epilogue);
  return found && found->kind == kind;
}

RIDGELINE_NAMES(Activation::Kind, "none", "relu", "clip", "leaky_relu", "sigmoid", "hard_sigmoid", "silu",
                "hard_swish", "tanh", "gelu", "gelu_tanh")

}  // namespace ridgeline
