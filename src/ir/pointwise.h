#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.h"

namespace ridgeline {

// X(name, operands). Unless noted, each means what the ONNX operator or C function of its name does.
//   input, constant   see Instruction
//   cast              to the instruction's type. To f16 or bf16 it really rounds; to an integer it
//                     truncates and saturates, and NaN gives 0
//   div, mod, fmod    integers truncate; mod takes the divisor's sign; a zero integer divisor gives 0
//   min, max, relu    give NaN if an operand is NaN
//   round             ties go to even
//   leaky_relu(x, a)  x < 0 ? a * x : x
//   hard_sigmoid(x, a, b)  a * x + b, held to [0, 1]
//   hard_swish(x)     x * hard_sigmoid(x, 1/6, 1/2)
//   gelu, gelu_tanh   the exact form, and the tanh approximation
//   select(c, a, b)   c ? a : b
// clang-format off
#define RIDGELINE_POINTWISE_FUNCTIONS(X)                                                                  \
  X(input, 0) X(constant, 0) X(cast, 1)                                                                   \
  X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(mod, 2) X(fmod, 2) X(pow, 2) X(min, 2) X(max, 2)              \
  X(neg, 1) X(abs, 1) X(sign, 1) X(floor, 1) X(ceil, 1) X(round, 1)                                       \
  X(sqrt, 1) X(exp, 1) X(log, 1) X(erf, 1) X(sin, 1) X(cos, 1) X(tanh, 1)                                 \
  X(relu, 1) X(leaky_relu, 2) X(sigmoid, 1) X(hard_sigmoid, 3) X(silu, 1) X(hard_swish, 1)                \
  X(gelu, 1) X(gelu_tanh, 1) X(softplus, 1)                                                               \
  X(equal, 2) X(less, 2) X(less_equal, 2) X(is_nan, 1)                                                    \
  X(logical_not, 1) X(logical_and, 2) X(logical_or, 2) X(logical_xor, 2) X(select, 3)                     \
  X(asin, 1) X(acos, 1) X(atan, 1) X(asinh, 1) X(acosh, 1) X(atanh, 1)                                    \
  X(bit_and, 2) X(bit_or, 2) X(bit_xor, 2)
// clang-format on

enum class Fn : uint8_t {
#define RIDGELINE_ENUMERATOR(name, operands) name,
  RIDGELINE_POINTWISE_FUNCTIONS(RIDGELINE_ENUMERATOR)
#undef RIDGELINE_ENUMERATOR
};
std::span<const std::string_view> names_of(Fn);
int operand_count(Fn fn);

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

  /// These append an instruction and return its index.
  int64_t input(int64_t index, DType type);
  int64_t constant(double value, DType type);
  int64_t call(Fn fn, std::vector<int64_t> operands);
  int64_t convert(int64_t operand, DType to);

  /// The instructions whose floats it casts to 8-bit integers.
  std::vector<int64_t> quantised_floats() const;

  bool operator==(const Pointwise&) const = default;
  void fields(auto&& field) { field("program", program), field("results", results); }
};

/// The function that a convolution or matmul ends with.
struct Activation {
  /// `leaky_relu` uses alpha; `hard_sigmoid` uses both; `clip` holds its value to [alpha, beta].
  enum class Kind : uint8_t {
    none,
    relu,
    clip,
    leaky_relu,
    sigmoid,
    hard_sigmoid,
    silu,
    hard_swish,
    tanh,
    gelu,
    gelu_tanh
  };
  Kind kind = Kind::none;
  double alpha = 0;
  double beta = 0;

  /// Appends this function of instruction `operand` to `program`, and returns the index of its result.
  int64_t append_to(Pointwise& program, int64_t operand) const;

  bool operator==(const Activation&) const = default;
  void fields(auto&& field) { field("kind", kind), field("alpha", alpha), field("beta", beta); }
};
std::span<const std::string_view> names_of(Activation::Kind);

}  // namespace ridgeline
