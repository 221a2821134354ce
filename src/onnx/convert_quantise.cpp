// Q/DQ nodes become the arithmetic that they stand for, and quantised operators become the float ones between
// such nodes. The passes recognise that, and run it in INT8.

#include <algorithm>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/float8.h"
#include "onnx/narrow_types.h"
#include "onnx/protos.h"
#include "onnx/scales.h"

namespace ridgeline::importer {
namespace {

/// The scale or the zero point as f32, shaped to broadcast over `x`.
ValueId parameter(Call& c, ValueId given, ValueId x) {
  return in_blocks(c, given, x, c.integer("axis", 1), c.integer("block_size", 0));
}

ValueId convert(Call& c, Pointwise program) {
  const ValueId x = c.input(0);
  const bool of_weights = c.constant_of(x) && !is_float(c.type(x));
  check_scales(c, 1, of_weights ? Scales::finite : Scales::positive);
  const ValueId step = parameter(c, c.input(1), x);
  const ValueId zero = c.has_input(2) ? parameter(c, c.input(2), x) : c.scalar(0, step);
  return c.emit(std::move(program), {x, step, zero});
}

DType output_type(Call& c, DType usual) {
  const int64_t named = c.integer("output_dtype", 0);
  return named != 0 ? element_type(named, "its output") : usual;
}

ValueId quantize_linear(Call& c) {
  const bool saturates = c.flag("saturate", true);
  c.expect("precision", 0);
  const ValueId x = c.input(0);
  if (!computes_in_f32(c.type(x)))
    throw UserError("it quantises {}, but takes only floats", name_of(c.type(x)));
  if (const Float8Format* format = float8_format(c.integer("output_dtype", 0)))
    return convert(c, format->quantise(c.type(x), saturates));
  if (const NarrowInteger* narrow = narrow_integer(c.integer("output_dtype", 0)))
    return c.clamped(convert(c, Pointwise::quantise(c.type(x), narrow->type)), narrow->lowest(),
                     narrow->highest());
  return convert(
      c, Pointwise::quantise(c.type(x), output_type(c, c.has_input(2) ? c.type(c.input(2)) : DType::u8)));
}

ValueId dequantize_linear(Call& c) {
  return convert(c, Pointwise::dequantise(c.type(c.input(0)), output_type(c, c.type(c.input(1)))));
}

/// The step and zero point that take the range of `x`, and 0, onto 0 to 255.
std::pair<ValueId, ValueId> dynamic_scale(Call& c, ValueId x) {
  if (c.type(x) != DType::f32) throw UserError("it quantises {}, but takes only f32", name_of(c.type(x)));
  const auto extreme = [&](Reduce::Kind kind) {
    return c.reshape(c.reduce(kind, x, axis_range(0, c.rank(x))), {});
  };
  const ValueId low = extreme(Reduce::Kind::min);
  const ValueId step = c.emit(Pointwise::dynamic_step(), {low, extreme(Reduce::Kind::max)});
  return {step, c.emit(Pointwise::dynamic_zero(), {low, step})};
}

ValueId dynamic_quantize_linear(Call& c) {
  const auto [step, zero] = dynamic_scale(c, c.input(0));
  c.set_output(1, step);
  c.set_output(2, zero);
  return c.as("QuantizeLinear", {c.input(0), step, zero});
}

/// Input `index` as f32, by the inputs `step` and `zero`, which may run along `axis`.
ValueId dequantised(Call& c, size_t index, size_t step, size_t zero, int64_t axis) {
  return c.as("DequantizeLinear", {c.input(index), c.cast(c.input(step), DType::f32), c.optional_input(zero)},
              {{"axis", axis}});
}
/// Likewise, by the two inputs that follow it.
ValueId dequantised(Call& c, size_t index, int64_t axis = 1) {
  return dequantised(c, index, index + 1, index + 2, axis);
}

/// `y` by input `step` and the zero point after it. Without that it has the type of input 0.
ValueId quantised(Call& c, ValueId y, size_t step) {
  return c.as("QuantizeLinear",
              {y, c.input(step), c.has_input(step + 1) ? c.input(step + 1) : c.scalar(0, c.input(0))});
}

/// An i32 bias, whose step is the product of inputs 1 and 4.
ValueId dequantised_bias(Call& c, size_t index, double factor = 1) {
  if (!c.has_input(index)) return no_value;
  const ValueId step = c.mul(c.cast(c.input(1), DType::f32), c.cast(c.input(4), DType::f32));
  return c.mul(c.cast(c.input(index), DType::f32), c.scaled(step, factor));
}

ValueId linear_conv(Call& c) {
  return quantised(
      c,
      c.as("Conv", {dequantised(c, 0), dequantised(c, 3, 0), dequantised_bias(c, 8)}, c.other_attributes()),
      6);
}

ValueId linear_matmul(Call& c) {
  return quantised(c, c.as("MatMul", {dequantised(c, 0, -2), dequantised(c, 3, -1)}), 6);
}

ValueId linear_gemm(Call& c) {
  const bool transposed = c.flag("transB");
  const double alpha = c.real("alpha", 1);
  const ValueId y =
      c.as("Gemm", {dequantised(c, 0), dequantised(c, 3, transposed ? 0 : 1), dequantised_bias(c, 6, alpha)},
           {{"transA", c.integer("transA", 0)}, {"transB", int64_t{transposed}}, {"alpha", alpha}});
  return c.has_input(7) ? quantised(c, y, 7) : y;
}

template <Fn fn>
ValueId linear_binary(Call& c) {
  return quantised(c, c.apply(fn, {dequantised(c, 0), dequantised(c, 3)}), 6);
}

ValueId linear_unary(Call& c, std::string_view type) {
  ValueId x = dequantised(c, 0);
  const int64_t channels = c.flag("channels_last") && c.rank(x) > 2 ? c.rank(x) - 1 : 0;
  if (channels > 0) x = c.moved(x, channels, 1);
  const ValueId y = c.as(type, {x}, c.other_attributes());
  return quantised(c, channels > 0 ? c.moved(y, 1, channels) : y, 3);
}

ValueId linear_softmax(Call& c) {
  const ValueId x = dequantised(c, 0);
  const int64_t axis = checked_axis(c.integer("axis", -1), c.rank(x));
  // Until opset 13 it ran over all the dimensions from that one on.
  const bool flattens = c.required<int64_t>("opset") < 13;
  const ValueId rows = flattens ? c.as("Flatten", {x}, {{"axis", axis}}) : x;
  return quantised(c, c.reshape(c.as("Softmax", {rows}, {{"axis", flattens ? 1 : axis}}), c.shape(x)), 3);
}

ValueId linear_where(Call& c) {
  return quantised(c, c.as("Where", {c.input(0), dequantised(c, 1), dequantised(c, 4)}), 7);
}

ValueId linear_concat(Call& c) {
  std::vector<ValueId> parts;
  for (size_t i = 2; i < c.input_count(); i += 3) parts.push_back(dequantised(c, i));
  return c.as("QuantizeLinear", {c.as("Concat", parts, c.other_attributes()), c.input(0), c.input(1)});
}

/// A double holds its sums exactly.
ValueId conv_integer(Call& c) {
  const auto centred = [&](size_t index) {
    const ValueId x = c.cast(c.input(index, 3), DType::f64);
    return c.has_input(index + 2) ? c.sub(x, c.along(c.cast(c.input(index + 2), DType::f64), 0, c.rank(x)))
                                  : x;
  };
  return c.cast(c.apply(Fn::round, {c.as("Conv", {centred(0), centred(1)}, c.other_attributes())}),
                DType::i32);
}

ValueId product_with_bias(Call& c, ValueId a, ValueId b, size_t bias) {
  return c.plus_input(c.as("MatMul", {a, b}), bias);
}

ValueId matmul_integer_to_float(Call& c) {
  return c.cast(product_with_bias(c, dequantised(c, 0, 2, 4, -2), dequantised(c, 1, 3, 5, -1), 6),
                c.type(c.input(2)));
}

ValueId dynamic_quantize_matmul(Call& c) {
  const auto [step, zero] = dynamic_scale(c, c.input(0));
  const ValueId a = c.as("DequantizeLinear", {c.as("QuantizeLinear", {c.input(0), step, zero}), step, zero});
  return product_with_bias(c, a, dequantised(c, 1, -1), 4);
}

/// Only its weights are quantised here. ONNX Runtime rounds the activations too.
ValueId dynamic_quantize_lstm(Call& c) {
  const auto weights = [&](size_t index, size_t step) {
    const auto by_direction = [&](size_t input) {
      const ValueId given = c.cast(c.input(input, 1), DType::f32);
      return c.rank(given) == 1 ? c.along(given, 0, 3) : c.unsqueeze(given, 1);
    };
    const ValueId centred = c.sub(c.cast(c.input(index, 3), DType::f32), by_direction(step + 1));
    return c.transpose(c.mul(centred, by_direction(step)), {0, 2, 1});
  };
  std::vector<ValueId> inputs{c.input(0), weights(1, 8), weights(2, 10)};
  for (size_t i = 3; i < 8; ++i) inputs.push_back(c.optional_input(i));
  return c.wholly_as("LSTM", inputs, c.other_attributes());
}

constexpr Converter quantise_table[] = {
    {"ConvInteger", conv_integer},
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QLinearConv", linear_conv},
    {"QLinearMatMul", linear_matmul},
    {"QuantizeLinear", quantize_linear},
    {"com.microsoft.DequantizeLinear", dequantize_linear},
    {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", linear_gemm},
    {"com.microsoft.QLinearAdd", linear_binary<Fn::add>},
    {"com.microsoft.QLinearAveragePool", [](Call& c) { return linear_unary(c, "AveragePool"); }},
    {"com.microsoft.QLinearConcat", linear_concat},
    {"com.microsoft.QLinearGlobalAveragePool", [](Call& c) { return linear_unary(c, "GlobalAveragePool"); }},
    {"com.microsoft.QLinearLeakyRelu", [](Call& c) { return linear_unary(c, "LeakyRelu"); }},
    {"com.microsoft.QLinearMul", linear_binary<Fn::mul>},
    {"com.microsoft.QLinearSigmoid", [](Call& c) { return linear_unary(c, "Sigmoid"); }},
    {"com.microsoft.QLinearSoftmax", linear_softmax},
    {"com.microsoft.QLinearWhere", linear_where},
    {"com.microsoft.QuantizeLinear", quantize_linear},
};

}  // namespace

std::span<const Converter> quantise_converters() { return quantise_table; }

}  // namespace ridgeline::importer
