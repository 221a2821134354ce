#pragma once

#include "ops/rules.h"

namespace ridgeline {

enum class Fn : uint8_t {
#define RIDGELINE_FUNCTION(name, operands, takes, flags) name,
#include "ops/operators/functions.def"
#undef RIDGELINE_FUNCTION
};
std::span<const std::string_view> names_of(Fn);

/// The types of operand that a function is defined for.
enum class Takes : uint8_t { anything, numbers, reals, integers, booleans };

/// A row of functions.def.
struct FnTraits {
  enum Flag : uint8_t {
    plain = 0,
    commutes = 1,
    /// It gives a boolean.
    compares = 2,
    /// It takes far longer than an addition, and so is not worth computing twice.
    costly = 4,
    /// Its result lies in [-1, 1].
    bounded = 8
  };
  int operands;
  Takes takes;
  int flags;

  bool is(Flag flag) const { return (flags & flag) != 0; }
};
const FnTraits& traits_of(Fn fn);

/// SplitMix64's finaliser, in which each bit of `bits` decides every bit of the result.
constexpr uint64_t scrambled(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// One step of an elementwise program.
struct Instruction {
  Fn fn = Fn::input;
  /// The result's type. Comparisons give `boolean`; else it is the type of the operands, which all have
  /// one type, but for `cast`'s and `select`'s first. f16 and bf16 are computed and held as FP32, so only a
  /// `cast` or a store rounds to them, and f32, f16 and bf16 operands may be mixed.
  DType type = DType::f32;
  /// Earlier instructions, by index.
  std::vector<int64_t> operands;
  /// A float constant.
  double real = 0;
  /// An integer or boolean constant, or which of the node's inputs `input` reads.
  int64_t integer = 0;

  bool operator==(const Instruction&) const = default;
  void fields(auto&& field) {
    field("fn", fn), field("type", type), field("operands", operands), field("real", real),
        field("integer", integer);
  }
};

/// Any number of elementwise operations in one pass. Inputs broadcast to one shape, which all outputs have.
/// With a lone `input` as its result it is a copy, which may change the layout or the float type.
struct Pointwise {
  static constexpr std::string_view name = "pointwise";
  std::vector<Instruction> program;
  /// For each output, the instruction that gives it.
  std::vector<int64_t> results;

  /// `fn` of inputs that have `types`. Not for `cast`.
  static Pointwise apply(Fn fn, const std::vector<DType>& types);
  static Pointwise cast(DType from, DType to);
  static Pointwise copy(DType type);
  /// round(x / step) + zero, and (x - zero) * step. Their inputs are x, then the step and the zero as f32.
  /// To f8, the cast alone rounds.
  static Pointwise quantise(DType from, DType to);
  static Pointwise dequantise(DType from, DType to);
  /// The step that takes a range, and 0, onto 0 to 255, from its low and high ends. Its u8 zero point, from
  /// the low end and the step.
  static Pointwise dynamic_step();
  static Pointwise dynamic_zero();

  /// These append an instruction and return its index.
  int64_t input(int64_t index, DType type);
  int64_t constant(double value, DType type);
  int64_t call(Fn fn, std::vector<int64_t> operands);
  int64_t convert(int64_t operand, DType to);

  /// The instructions whose floats it casts to 8-bit integers.
  std::vector<int64_t> quantised_floats() const;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() {
    return {.form = LayoutRule::Form::strided,
            .follows = LayoutRule::Follows::those_of_its_shape,
            .reads_blocks = true,
            .writes_blocks = true,
            .takes_gaps = true};
  }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Pointwise&) const = default;
  void fields(auto&& field) { field("program", program), field("results", results); }
};

}  // namespace ridgeline
