#include "ir/pointwise.h"

namespace ridgeline {
namespace {

int64_t append(Pointwise& pointwise, Instruction instruction) {
  pointwise.program.push_back(std::move(instruction));
  return static_cast<int64_t>(pointwise.program.size()) - 1;
}

}  // namespace

std::span<const std::string_view> names_of(Fn) {
#define RIDGELINE_NAME(name, operands) #name,
  static constexpr std::string_view names[] = {RIDGELINE_POINTWISE_FUNCTIONS(RIDGELINE_NAME)};
  return names;
}

int operand_count(Fn fn) {
#define RIDGELINE_OPERANDS(name, operands) operands,
  static constexpr int counts[] = {RIDGELINE_POINTWISE_FUNCTIONS(RIDGELINE_OPERANDS)};
  return counts[static_cast<size_t>(fn)];
}

Pointwise Pointwise::apply(Fn fn, const std::vector<DType>& types) {
  Pointwise made;
  std::vector<int64_t> operands;
  for (size_t i = 0; i < types.size(); ++i) operands.push_back(made.input(static_cast<int64_t>(i), types[i]));
  made.results = {made.call(fn, std::move(operands))};
  return made;
}

Pointwise Pointwise::cast(DType from, DType to) {
  Pointwise made;
  made.results = {made.convert(made.input(0, from), to)};
  return made;
}

Pointwise Pointwise::copy(DType type) {
  Pointwise made;
  made.results = {made.input(0, type)};
  return made;
}

Pointwise Pointwise::quantise(DType from, DType to) {
  Pointwise made;
  const int64_t steps = made.call(Fn::div, {made.input(0, from), made.input(1, DType::f32)});
  const int64_t rounded = to == DType::f8 ? steps : made.call(Fn::round, {steps});
  const int64_t level = made.call(Fn::add, {rounded, made.input(2, DType::f32)});
  made.results = {made.convert(level, to)};
  return made;
}

Pointwise Pointwise::dequantise(DType from, DType to) {
  Pointwise made;
  const int64_t level = made.convert(made.input(0, from), DType::f32);
  const int64_t steps = made.call(Fn::sub, {level, made.input(2, DType::f32)});
  made.results = {made.call(Fn::mul, {steps, made.input(1, DType::f32)})};
  made.program.back().type = to;
  return made;
}

int64_t Pointwise::input(int64_t index, DType type) {
  return append(*this, {.fn = Fn::input, .type = type, .integer = index});
}

int64_t Pointwise::constant(double value, DType type) {
  if (is_float(type)) return append(*this, {.fn = Fn::constant, .type = type, .real = value});
  return append(*this, {.fn = Fn::constant, .type = type, .integer = static_cast<int64_t>(value)});
}

int64_t Pointwise::call(Fn fn, std::vector<int64_t> operands) {
  const bool compares = fn == Fn::equal || fn == Fn::less || fn == Fn::less_equal || fn == Fn::is_nan;
  const DType type = compares ? DType::boolean : program[operands.back()].type;
  return append(*this, {.fn = fn, .type = type, .operands = std::move(operands)});
}

int64_t Pointwise::convert(int64_t operand, DType to) {
  return append(*this, {.fn = Fn::cast, .type = to, .operands = {operand}});
}

std::vector<int64_t> Pointwise::quantised_floats() const {
  std::vector<int64_t> found;
  for (const Instruction& step : program) {
    if (step.fn == Fn::cast && is_8_bit(step.type) && !is_float(step.type) &&
        is_float(program[step.operands[0]].type))
      found.push_back(step.operands[0]);
  }
  return found;
}

int64_t Activation::append_to(Pointwise& program, int64_t operand) const {
  const DType type = program.program[operand].type;
  switch (kind) {
    case Kind::none: break;
    case Kind::relu: return program.call(Fn::relu, {operand});
    case Kind::clip:
      return program.call(Fn::min, {program.call(Fn::max, {operand, program.constant(alpha, type)}),
                                    program.constant(beta, type)});
    case Kind::leaky_relu: return program.call(Fn::leaky_relu, {operand, program.constant(alpha, type)});
    case Kind::sigmoid: return program.call(Fn::sigmoid, {operand});
    case Kind::hard_sigmoid:
      return program.call(Fn::hard_sigmoid,
                          {operand, program.constant(alpha, type), program.constant(beta, type)});
    case Kind::silu: return program.call(Fn::silu, {operand});
    case Kind::hard_swish: return program.call(Fn::hard_swish, {operand});
    case Kind::tanh: return program.call(Fn::tanh, {operand});
    case Kind::gelu: return program.call(Fn::gelu, {operand});
    case Kind::gelu_tanh: return program.call(Fn::gelu_tanh, {operand});
  }
  return operand;
}

std::span<const std::string_view> names_of(Activation::Kind) {
  static constexpr std::string_view names[] = {"none",    "relu",         "clip",     "leaky_relu",
                                               "sigmoid", "hard_sigmoid", "silu",     "hard_swish",
                                               "tanh",    "gelu",         "gelu_tanh"};
  return names;
}

}  // namespace ridgeline
