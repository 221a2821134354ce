#include "onnx/float8.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace ridgeline::importer {
namespace {

constexpr Float8Format float8_formats[]{{onnx::TensorProto::FLOAT8E4M3FN, 3, 7, 448, false, true},
                                        {onnx::TensorProto::FLOAT8E4M3FNUZ, 3, 8, 240, false, false},
                                        {onnx::TensorProto::FLOAT8E5M2, 2, 15, 57344, true, true},
                                        {onnx::TensorProto::FLOAT8E5M2FNUZ, 2, 16, 57344, false, false}};

double value_of_bits(const Float8Format& format, int bits) {
  if (!format.has_negative_zero && bits == 0x80) return NAN;
  const int unit = 1 << format.fraction_bits, exponent = bits % 0x80 / unit, fraction = bits % unit;
  double size = std::ldexp(exponent == 0 ? fraction : unit + fraction,
                           std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (size > format.largest) size = format.has_infinity && fraction == 0 ? INFINITY : NAN;
  return bits < 0x80 ? size : -size;
}

/// Ends `made` with the rounding of its instruction `x`. Every step but the `round` is exact.
Pointwise with_rounding(Pointwise made, int64_t x, const Float8Format& format, bool saturates) {
  const DType type = made.program[x].type;
  const auto number = [&](double value) { return made.constant(value, type); };
  if (saturates) {
    x = made.call(Fn::min, {x, number(format.largest)});
    x = made.call(Fn::max, {x, number(-format.largest)});
  }
  // Bisection finds the power of two below the value, or else the least normal number.
  const int64_t size = made.call(Fn::abs, {x});
  int64_t power = number(std::ldexp(1, 1 - format.bias));
  for (int stride = 64 >> format.fraction_bits; stride > 0; stride /= 2) {
    const int64_t higher = made.call(Fn::mul, {power, number(std::ldexp(1, stride))});
    power = made.call(Fn::select, {made.call(Fn::less, {size, higher}), power, higher});
  }
  const int64_t step = made.call(Fn::mul, {power, number(std::ldexp(1, -format.fraction_bits))});
  x = made.call(Fn::mul, {made.call(Fn::round, {made.call(Fn::div, {x, step})}), step});
  if (!saturates) {
    int64_t past = made.call(Fn::mul, {x, number(INFINITY)});
    // A program with a NaN among its constants would not equal itself.
    if (!format.has_infinity) past = made.call(Fn::mul, {past, number(0)});
    const int64_t rounded_size = made.call(Fn::abs, {x});
    x = made.call(Fn::select, {made.call(Fn::less, {number(format.largest), rounded_size}), past, x});
  }
  if (!format.has_negative_zero) x = made.call(Fn::add, {x, number(0)});
  made.results = {made.convert(x, DType::f16)};
  return made;
}

}  // namespace

Tensor Float8Format::decoded(const Tensor& bytes) const {
  std::array<Half, 256> values;
  for (int bits = 0; bits < 256; ++bits) values[bits] = Half(static_cast<float>(value_of_bits(*this, bits)));
  Tensor result(DType::f16, bytes.shape());
  std::ranges::transform(bytes.elements<uint8_t>(), result.elements<Half>().begin(),
                         [&](uint8_t bits) { return values[bits]; });
  return result;
}

Pointwise Float8Format::cast(DType from, bool saturates) const {
  Pointwise made;
  const int64_t x = made.input(0, from),
                wide = from == DType::f32 || from == DType::f64 ? x : made.convert(x, DType::f32);
  return with_rounding(std::move(made), wide, *this, saturates);
}

Pointwise Float8Format::quantise(DType from, bool saturates) const {
  Pointwise made;
  const int64_t steps = made.call(Fn::div, {made.input(0, from), made.input(1, DType::f32)});
  const int64_t shifted = made.call(Fn::add, {steps, made.input(2, DType::f32)});
  return with_rounding(std::move(made), shifted, *this, saturates);
}

const Float8Format* float8_format(int64_t code) {
  const auto* found = std::ranges::find(float8_formats, code, &Float8Format::code);
  return found != std::end(float8_formats) ? found : nullptr;
}

}  // namespace ridgeline::importer
