#include "ops/checks.h"

namespace ridgeline::ops {
namespace {

bool takes(Fn fn, DType type) {
  switch (fn) {
    case Fn::min:
    case Fn::max:
    case Fn::equal:
    case Fn::less:
    case Fn::less_equal:
    case Fn::select: return true;
    case Fn::logical_not:
    case Fn::logical_and:
    case Fn::logical_or:
    case Fn::logical_xor: return type == DType::boolean;
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor: return !is_float(type) && type != DType::boolean;
    case Fn::add:
    case Fn::sub:
    case Fn::mul:
    case Fn::div:
    case Fn::mod:
    case Fn::fmod:
    case Fn::pow:
    case Fn::neg:
    case Fn::abs:
    case Fn::sign:
    case Fn::floor:
    case Fn::ceil:
    case Fn::round:
    case Fn::relu: return type != DType::boolean;
    default: return is_float(type);
  }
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
  const bool compares =
      call.fn == Fn::equal || call.fn == Fn::less || call.fn == Fn::less_equal || call.fn == Fn::is_nan;
  require(can_mix(call.type, compares ? DType::boolean : type), "{} of {} cannot give {}", name,
          name_of(type), name_of(call.type));
}

void check_instruction(const Pointwise& op, int64_t index, const OptionalTypes& inputs) {
  const Instruction& step = op.program[index];
  require(std::ssize(step.operands) == operand_count(step.fn), "{} takes {} operands, not {}",
          name_of(step.fn), operand_count(step.fn), step.operands.size());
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

std::vector<TensorType> infer_pointwise(const Pointwise& op, const OptionalTypes& inputs) {
  Shape shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(inputs[i].has_value(), "input {} is missing", i);
    const std::optional<Shape> both = broadcast_shapes(shape, inputs[i]->shape);
    require(both.has_value(), "shapes {} and {} do not broadcast", shape_text(shape),
            shape_text(inputs[i]->shape));
    shape = *both;
  }
  for (int64_t i = 0; i < std::ssize(op.program); ++i) check_instruction(op, i, inputs);
  require(!op.results.empty(), "the elementwise program has no result");
  std::vector<TensorType> outputs;
  for (const int64_t result : op.results) {
    require(result >= 0 && result < std::ssize(op.program), "result {} is no instruction", result);
    outputs.push_back({op.program[result].type, shape});
  }
  return outputs;
}

}  // namespace ridgeline::ops
