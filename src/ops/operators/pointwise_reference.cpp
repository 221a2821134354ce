// The arithmetic of the elementwise functions, which is what the back ends are checked against.

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "ops/elements.h"
#include "ops/operators/real_functions.h"

namespace ridgeline {
namespace {

using namespace ops;

/// A program runs on about this many elements at a time, one instruction after another.
constexpr int64_t chunk_elements = 4096;

/// An instruction's operands, widened to `T`.
template <class T>
class Operands {
 public:
  Operands(const Instruction& step, const std::vector<Tensor>& values) {
    for (const int64_t operand : step.operands) wide_.push_back(values[operand].converted(type));
  }

  /// `function` of each element of the operands, of which it takes one, two or three.
  template <class Function>
  Tensor map(Function function) const {
    Tensor result(type, wide_[0].shape());
    const std::span<T> out = result.elements<T>();
    const T* a = wide_[0].template elements<T>().data();
    const T* b = wide_[wide_.size() / 2].template elements<T>().data();
    const T* c = wide_.back().template elements<T>().data();
    for (size_t i = 0; i < out.size(); ++i) {
      if constexpr (std::is_invocable_v<Function, T>) {
        out[i] = function(a[i]);
      } else if constexpr (std::is_invocable_v<Function, T, T>) {
        out[i] = function(a[i], b[i]);
      } else {
        out[i] = function(a[i], b[i], c[i]);
      }
    }
    return result;
  }

 private:
  static constexpr DType type = wide_type<T>;
  std::vector<Tensor> wide_;
};

/// Integers are held as 64 bits that wrap. These are the operations that depend on whether they have a sign.
struct Integers {
  bool is_signed;

  bool negative(uint64_t x) const { return is_signed && static_cast<int64_t>(x) < 0; }
  uint64_t magnitude(uint64_t x) const { return negative(x) ? -x : x; }
  bool less(uint64_t a, uint64_t b) const { return negative(a) == negative(b) ? a < b : negative(a); }

  uint64_t divide(uint64_t a, uint64_t b) const {
    if (b == 0) return 0;
    const uint64_t quotient = magnitude(a) / magnitude(b);
    return negative(a) == negative(b) ? quotient : -quotient;
  }
  uint64_t remainder(uint64_t a, uint64_t b) const { return b == 0 ? 0 : a - divide(a, b) * b; }
  uint64_t modulo(uint64_t a, uint64_t b) const {
    const uint64_t rest = remainder(a, b);
    return rest != 0 && negative(rest) != negative(b) ? rest + b : rest;
  }
  /// A negative power is the truncated reciprocal.
  uint64_t power(uint64_t base, uint64_t exponent) const {
    if (negative(exponent) && magnitude(base) != 1) return 0;
    uint64_t result = 1;
    for (exponent = magnitude(exponent); exponent != 0; exponent /= 2, base *= base) {
      if (exponent % 2 != 0) result *= base;
    }
    return result;
  }
};

Tensor integer_call(Fn fn, const Operands<uint64_t>& operands, Integers n) {
  using U = uint64_t;
  switch (fn) {
    case Fn::add: return operands.map([](U a, U b) { return a + b; });
    case Fn::sub: return operands.map([](U a, U b) { return a - b; });
    case Fn::mul: return operands.map([](U a, U b) { return a * b; });
    case Fn::div: return operands.map([n](U a, U b) { return n.divide(a, b); });
    case Fn::mod: return operands.map([n](U a, U b) { return n.modulo(a, b); });
    case Fn::fmod: return operands.map([n](U a, U b) { return n.remainder(a, b); });
    case Fn::pow: return operands.map([n](U a, U b) { return n.power(a, b); });
    case Fn::min: return operands.map([n](U a, U b) { return n.less(a, b) ? a : b; });
    case Fn::max: return operands.map([n](U a, U b) { return n.less(a, b) ? b : a; });
    case Fn::neg: return operands.map([](U x) { return -x; });
    case Fn::abs: return operands.map([n](U x) { return n.magnitude(x); });
    case Fn::sign: return operands.map([n](U x) { return n.negative(x) ? -U{1} : std::min(x, U{1}); });
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return operands.map([](U x) { return x; });
    case Fn::relu: return operands.map([n](U x) { return n.negative(x) ? 0 : x; });
    case Fn::equal: return operands.map([](U a, U b) { return a == b; });
    case Fn::less: return operands.map([n](U a, U b) { return n.less(a, b); });
    case Fn::less_equal: return operands.map([n](U a, U b) { return !n.less(b, a); });
    case Fn::logical_not: return operands.map([](U x) { return x == 0; });
    case Fn::bit_and:
    case Fn::logical_and: return operands.map([](U a, U b) { return a & b; });
    case Fn::bit_or:
    case Fn::logical_or: return operands.map([](U a, U b) { return a | b; });
    case Fn::bit_xor:
    case Fn::logical_xor: return operands.map([](U a, U b) { return a ^ b; });
    case Fn::scramble: return operands.map(scrambled);
    case Fn::select: return operands.map([](U c, U a, U b) { return c != 0 ? a : b; });
    default: throw InternalError("{} is not defined for integers", name_of(fn));
  }
}

DType held_type(DType type) { return computes_in_f32(type) ? DType::f32 : type; }

/// Any instruction but `input` and `constant`, before its result is rounded or wrapped.
Tensor called(const Instruction& step, const std::vector<Tensor>& values) {
  const Tensor& last = values[step.operands.back()];
  if (step.fn == Fn::cast) return last.converted(step.type);
  if (is_float(last.type()))
    return with_real_function(step.fn, [&](auto real) { return Operands<double>(step, values).map(real); });
  return integer_call(step.fn, {step, values}, {is_signed_integer(last.type())});
}

Tensor filled(const Instruction& step, const Shape& shape) {
  const Tensor scalar = is_float(step.type) ? Tensor::of_reals(held_type(step.type), {}, {step.real})
                                            : Tensor::of_integers(step.type, {}, {step.integer});
  return strided_part(scalar, shape, Shape(shape.size(), 0));
}

}  // namespace

Tensors Pointwise::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  std::vector<Tensor> computed;
  for (const TensorType& output : outputs) computed.emplace_back(output.type, output.shape);
  const Shape shape = outputs[0].shape.empty() ? Shape{1} : outputs[0].shape;
  std::vector<Shape> strides;
  for (const std::optional<Tensor>& input : inputs) strides.push_back(strides_within(input->shape(), shape));

  // A chunk is a box: part of dimension `axis` and all of those after it.
  size_t axis = shape.size() - 1;
  int64_t inner = 1;
  while (axis > 0 && inner * shape[axis] <= chunk_elements) inner *= shape[axis--];
  Shape box = shape;
  std::fill_n(box.begin(), axis, 1);

  std::vector<Tensor> values(program.size());
  for (int64_t first = 0; first < element_count(shape); first += box[axis] * inner) {
    box[axis] = std::min(chunk_elements / inner, shape[axis] - first / inner % shape[axis]);
    for (size_t i = 0; i < values.size(); ++i) {
      const Instruction& step = program[i];
      if (step.fn == Fn::input) {
        const Shape& from = strides[step.integer];
        values[i] = strided_part(*inputs[step.integer], box, from, offset_of(first, shape, from));
      } else if (step.fn != Fn::constant) {
        values[i] = called(step, values);
      } else if (values[i].shape() != box) {
        values[i] = filled(step, box);
      }
      values[i] = values[i].converted(held_type(step.type));
    }
    for (size_t i = 0; i < computed.size(); ++i) {
      const Tensor stored = values[results[i]].converted(computed[i].type());
      std::memcpy(computed[i].bytes().data() + first * size_of(stored.type()), stored.bytes().data(),
                  stored.bytes().size());
    }
  }
  return computed;
}

Tensor Pointwise::evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                              const Indices& wanted) const {
  OptionalTensors picked;
  for (const std::optional<Tensor>& input : inputs) picked.emplace_back(pick(*input, shape, wanted));
  Types outputs;
  for (const int64_t result : results) outputs.push_back({program[result].type, {std::ssize(wanted)}});
  return evaluate(picked, outputs)[output];
}

}  // namespace ridgeline
