#include "ops/operators/pointwise.h"

#include "ops/checks.h"

namespace ridgeline {
namespace {

using namespace ops;

int64_t append(Pointwise& pointwise, Instruction instruction) {
  pointwise.program.push_back(std::move(instruction));
  return static_cast<int64_t>(pointwise.program.size()) - 1;
}

bool takes(Fn fn, DType type) {
  switch (traits_of(fn).takes) {
    case Takes::anything: break;
    case Takes::numbers: return type != DType::boolean;
    case Takes::reals: return is_float(type);
    case Takes::integers: return !is_float(type) && type != DType::boolean;
    case Takes::booleans: return type == DType::boolean;
  }
  return true;
}

void check_call(const Instruction& call, const std::vector<Instruction>& program) {
  const std::string_view name = name_of(call.fn);
  const DType type = program[call.operands.back()].type;
  require(takes(call.fn, type), "{} does not take {} operands", name, name_of(type));
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const DType operand = program[call.operands[i]].type;
    if (call.fn == Fn::select && i == 0) {
      require(operand == DType::boolean, "the condition of select is {}, not bool", name_of(operand));
    } else {
      require(can_mix(operand, type), "{} has operands of different types, {} and {}", name, name_of(operand),
              name_of(type));
    }
  }
  const bool compares = traits_of(call.fn).is(FnTraits::compares);
  require(can_mix(call.type, compares ? DType::boolean : type), "{} of {} cannot give {}", name,
          name_of(type), name_of(call.type));
}

void check_instruction(const Pointwise& op, int64_t index, const OptionalValueTypes& inputs) {
  const Instruction& step = op.program[index];
  require(std::ssize(step.operands) == traits_of(step.fn).operands, "{} takes {} operands, not {}",
          name_of(step.fn), traits_of(step.fn).operands, step.operands.size());
  for (const int64_t operand : step.operands) {
    require(operand >= 0 && operand < index, "instruction {} reads instruction {}, which is not before it",
            index, operand);
  }
  if (step.fn == Fn::input) {
    require(step.integer >= 0 && step.integer < std::ssize(inputs), "it reads input {}, but has only {}",
            step.integer, inputs.size());
    const DType given = inputs[step.integer]->type;
    require(can_mix(given, step.type), "input {} is {}, but is read as {}", step.integer, name_of(given),
            name_of(step.type));
  } else if (step.fn != Fn::constant && step.fn != Fn::cast) {
    check_call(step, op.program);
  }
}

}  // namespace

std::span<const std::string_view> names_of(Fn) {
  static constexpr std::string_view names[] = {
#define RIDGELINE_FUNCTION(name, operands, takes, flags) #name,
#include "ops/operators/functions.def"
#undef RIDGELINE_FUNCTION
  };
  return names;
}

const FnTraits& traits_of(Fn fn) {
  using enum FnTraits::Flag;
  static constexpr FnTraits rows[] = {
#define RIDGELINE_FUNCTION(name, operands, takes, flags) {operands, Takes::takes, flags},
#include "ops/operators/functions.def"
#undef RIDGELINE_FUNCTION
  };
  return rows[static_cast<size_t>(fn)];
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

Pointwise Pointwise::dynamic_step() {
  Pointwise made;
  const int64_t zero = made.constant(0, DType::f32);
  const int64_t low = made.call(Fn::min, {made.input(0, DType::f32), zero});
  const int64_t high = made.call(Fn::max, {made.input(1, DType::f32), zero});
  const int64_t step = made.call(Fn::div, {made.call(Fn::sub, {high, low}), made.constant(255, DType::f32)});
  made.results = {
      made.call(Fn::select, {made.call(Fn::less, {low, high}), step, made.constant(1, DType::f32)})};
  return made;
}

Pointwise Pointwise::dynamic_zero() {
  Pointwise made;
  const int64_t low = made.call(Fn::min, {made.input(0, DType::f32), made.constant(0, DType::f32)});
  const int64_t steps = made.call(Fn::div, {made.call(Fn::neg, {low}), made.input(1, DType::f32)});
  made.results = {made.convert(made.call(Fn::round, {steps}), DType::u8)};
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
  const DType type = traits_of(fn).is(FnTraits::compares) ? DType::boolean : program[operands.back()].type;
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

ValueTypes Pointwise::infer(const OptionalValueTypes& inputs) const {
  Sizes shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(inputs[i].has_value(), "input {} is missing", i);
    const std::optional<Sizes> both = broadcast_shapes(shape, inputs[i]->shape);
    if (!both)
      throw UserError("shapes {} and {} do not broadcast", shape_text(shape), shape_text(inputs[i]->shape));
    shape = *both;
  }
  for (int64_t i = 0; i < std::ssize(program); ++i) check_instruction(*this, i, inputs);
  require(!results.empty(), "the elementwise program has no result");
  ValueTypes outputs;
  for (const int64_t result : results) {
    require(result >= 0 && result < std::ssize(program), "result {} is no instruction", result);
    outputs.push_back({program[result].type, shape});
  }
  return outputs;
}

Work Pointwise::work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) const {
  return {.depth = static_cast<double>(program.size())};
}

}  // namespace ridgeline
