#include "backends/cpu/kernels/program.h"

#include <algorithm>

#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// A float holds the result of such a cast as it held the operand.
bool is_widening(DType from, DType to) {
  return (from == DType::u8 || from == DType::i8) && to == DType::i32;
}

/// Builds a Program in which every value has a register of its own.
class Translator {
 public:
  explicit Translator(Program& program) : program_(program) {}

  int translate(const Instruction& step, const std::vector<Instruction>& all, const std::vector<int>& held) {
    if (step.fn == Fn::input) {
      program_.loads.push_back({step.integer, program_.registers});
      return program_.registers++;
    }
    if (step.fn == Fn::constant) return constant(step);
    std::array<int, 3> operands{};
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = held[step.operands[i < step.operands.size() ? i : 0]];
    const Instruction& last = all[step.operands.back()];
    if (step.fn == Fn::cast) {
      const int result = cast(operands[0], last.type, step.type);
      if (is_float(last.type) && is_8_bit(step.type)) program_.steps.back().quantises = true;
      return result;
    }
    if (last.type == DType::f64 && step.fn == Fn::select) return call(integers_.map(step.fn), operands);
    if (held_as_integer(last.type)) {
      const int result = call(integers_.map(step.fn), operands);
      return held_as_integer(step.type) ? cast(result, DType::i64, step.type) : result;
    }
    const auto map = last.type == DType::f64 ? doubles_.map : routines_.map;
    if (step.fn == Fn::pow && last.fn == Fn::constant && (last.real == 2 || last.real == 3)) {
      const int square = call(map(Fn::mul), operands[0]);
      return last.real == 2 ? square : call(map(Fn::mul), {square, operands[0], square});
    }
    return call(map(step.fn), operands);
  }

 private:
  bool held_as_integer(DType type) const { return type != DType::f64 && program_.held_wide(type); }

  int constant(const Instruction& step) {
    const float real = is_float(step.type) ? static_cast<float>(step.real) : step.integer != 0 ? 1.F : 0.F;
    const int64_t bits = step.type == DType::f64 ? std::bit_cast<int64_t>(step.real) : step.integer;
    program_.fills.push_back({program_.registers, program_.held_wide(step.type), real, bits});
    const int filled = program_.registers++;
    return held_as_integer(step.type) ? cast(filled, DType::i64, step.type) : filled;
  }

  int call(Map map, std::array<int, 3> operands) {
    if (map == nullptr) throw UserError("a function of the program does not take its operands' type");
    program_.steps.push_back({map, program_.registers, operands});
    return program_.registers++;
  }
  int call(Map map, int operand) { return call(map, {operand, operand, operand}); }

  int narrowed(int operand, DType to) {
    if (is_8_bit(to)) throw UserError("it does not cast f64 to 8 bits");
    if (to == DType::boolean) return call(doubles_.to_boolean, operand);
    if (held_as_integer(to)) return call(integers_.from_double(to), operand);
    return to == DType::f64 ? operand : cast(call(doubles_.to_float, operand), DType::f32, to);
  }

  int cast(int operand, DType from, DType to) {
    if (from == DType::f64) return narrowed(operand, to);
    if (to == DType::f64)
      return call(held_as_integer(from) ? integers_.to_double : doubles_.from_float, operand);
    if (held_as_integer(to)) {
      if (!held_as_integer(from)) return call(integers_.from_float(to), operand);
      return to == DType::i64 ? operand : call(integers_.wrap(to), operand);
    }
    if (is_widening(from, to)) return operand;
    if (held_as_integer(from)) operand = call(integers_.to_float, operand);
    return to == DType::f32 || from == DType::boolean ? operand : call(routines_.cast(to), operand);
  }

  Program& program_;
  const ElementRoutines& routines_ = element_routines();
  const IntegerRoutines& integers_ = integer_routines();
  const DoubleRoutines& doubles_ = double_routines();
};

/// Whether `step` is right only if integers are held as such.
bool needs_integers(const Instruction& step, const std::vector<Instruction>& all) {
  const auto is_integer = [](DType type) { return !is_float(type) && type != DType::boolean; };
  const auto reads_integer = [&](int64_t operand) { return is_integer(all[operand].type); };
  if (step.fn == Fn::cast && is_widening(all[step.operands[0]].type, step.type)) return false;
  if (is_integer(step.type) && size_of(step.type) > 2) return true;
  if (step.fn == Fn::cast) return is_integer(step.type) && reads_integer(step.operands[0]);
  return step.fn != Fn::input && (is_integer(step.type) || std::ranges::any_of(step.operands, reads_integer));
}

/// Renumbers the registers so that a step's result takes one that nothing reads any more. That is never one
/// of its own operands, whose elements may be of another width.
void reuse_registers(Program& program) {
  const size_t never = program.steps.size();
  std::vector<size_t> last_read(program.registers, 0);
  for (size_t i = 0; i < program.steps.size(); ++i) {
    for (const int operand : program.steps[i].operands) last_read[operand] = i;
  }
  for (const int result : program.results) last_read[result] = never;

  std::vector<int> renamed(program.registers);
  program.registers = 0;
  const auto pin = [&](int& target) {
    last_read[target] = never;
    renamed[target] = program.registers;
    target = program.registers++;
  };
  for (Program::Load& load : program.loads) pin(load.target);
  for (Program::Fill& fill : program.fills) pin(fill.target);

  std::vector<int> spare;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    Program::Step& step = program.steps[i];
    if (spare.empty()) spare.push_back(program.registers++);
    renamed[step.target] = spare.back();
    step.target = spare.back();
    spare.pop_back();
    for (int& operand : step.operands) {
      if (last_read[operand] == i) {
        spare.push_back(renamed[operand]);
        last_read[operand] = never;
      }
      operand = renamed[operand];
    }
  }
  for (int& result : program.results) result = renamed[result];
}

}  // namespace

Program::Program(const Pointwise& op) {
  is_wide = std::ranges::any_of(op.program, [&](const Instruction& step) {
    return step.type == DType::f64 || needs_integers(step, op.program);
  });
  for (const int64_t result : op.results) is_wide = is_wide || op.program[result].type == DType::i32;
  Translator translator(*this);
  std::vector<int> held;
  for (const Instruction& step : op.program) {
    if (step.type == DType::u64) throw UserError("it does not compute in u64");
    held.push_back(translator.translate(step, op.program, held));
  }
  for (const int64_t result : op.results) results.push_back(held[result]);
  reuse_registers(*this);
}

}  // namespace ridgeline::cpu
