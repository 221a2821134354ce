#include <limits>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/float8.h"
#include "onnx/protos.h"

namespace ridgeline::importer {
namespace {

template <Fn fn>
ValueId direct(Call& c) {
  std::vector<ValueId> operands;
  for (int i = 0; i < traits_of(fn).operands; ++i) operands.push_back(c.input(i));
  return c.apply(fn, operands);
}

template <Fn fn>
ValueId swapped(Call& c) {
  return c.apply(fn, {c.input(1), c.input(0)});
}

template <Fn fn>
ValueId variadic(Call& c) {
  return c.folded(fn, c.inputs());
}

/// For an operator of several steps on its first input: they run in FP32, and only the result is rounded.
template <ValueId (*steps)(Call&, ValueId)>
ValueId in_steps(Call& c) {
  const ValueId x = c.input(0);
  return c.cast(steps(c, c.widened(x)), c.type(x));
}

ValueId mean(Call& c) {
  const ValueId sum = variadic<Fn::add>(c);
  return c.div(sum, c.scalar(static_cast<double>(c.inputs().size()), sum));
}

ValueId power(Call& c) {
  const ValueId base = c.input(0), exponent = c.input(1);
  DType type = c.type(base);
  if (c.type(exponent) != type) {
    if (computes_in_f32(type) && c.type(exponent) != DType::f64) {
      type = DType::f32;
    } else if (is_float(c.type(exponent))) {
      type = DType::f64;
    }
  }
  return c.cast(c.apply(Fn::pow, {c.cast(base, type), c.cast(exponent, type)}), c.type(base));
}

ValueId modulo(Call& c) { return c.apply(c.flag("fmod") ? Fn::fmod : Fn::mod, {c.input(0), c.input(1)}); }

ValueId reciprocal(Call& c) {
  const ValueId x = c.input(0);
  return c.div(c.scalar(1, x), x);
}

ValueId clip(Call& c) {
  ValueId x = c.input(0);
  if (c.opset() < 11) {
    if (const auto low = c.find<double>("min")) x = c.apply(Fn::max, {x, c.scalar(*low, x)});
    if (const auto high = c.find<double>("max")) x = c.apply(Fn::min, {x, c.scalar(*high, x)});
    return x;
  }
  if (c.has_input(1)) x = c.apply(Fn::max, {x, c.scalar_input(1)});
  if (c.has_input(2)) x = c.apply(Fn::min, {x, c.scalar_input(2)});
  return x;
}

ValueId leaky_relu(Call& c) {
  const ValueId x = c.input(0);
  return c.apply(Fn::leaky_relu, {x, c.scalar(c.real("alpha", 0.01F), x)});
}

ValueId prelu(Call& c) {
  const ValueId x = c.input(0), slope = c.input(1);
  if (is_float(c.type(x))) return c.apply(Fn::leaky_relu, {x, slope});
  return c.select(c.less(x, c.scalar(0, x)), c.mul(x, slope), x);
}

ValueId hard_sigmoid(Call& c) {
  const ValueId x = c.input(0);
  return c.apply(Fn::hard_sigmoid,
                 {x, c.scalar(c.real("alpha", 0.2F), x), c.scalar(c.real("beta", 0.5F), x)});
}

ValueId gelu(Call& c) {
  return c.apply(c.choice("approximate", {"none", "tanh"}) == 0 ? Fn::gelu : Fn::gelu_tanh, {c.input(0)});
}

ValueId swish(Call& c) {
  const ValueId x = c.input(0);
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? c.apply(Fn::silu, {x}) : c.mul(x, c.apply(Fn::sigmoid, {c.scaled(x, alpha)}));
}

/// x where it is not negative, else alpha * (exp(exponent) - 1).
ValueId exponential_tail(Call& c, ValueId x, ValueId exponent, double alpha) {
  const ValueId tail = c.scaled(c.sub(c.apply(Fn::exp, {exponent}), c.scalar(1, x)), alpha);
  return c.select(c.less(x, c.scalar(0, x)), tail, x);
}

ValueId elu(Call& c, ValueId x) { return exponential_tail(c, x, x, c.real("alpha", 1)); }

ValueId selu(Call& c, ValueId x) {
  return c.scaled(exponential_tail(c, x, x, c.real("alpha", 1.67326319F)), c.real("gamma", 1.05070102F));
}

ValueId celu(Call& c, ValueId x) {
  const double alpha = c.real("alpha", 1);
  return exponential_tail(c, x, c.div(x, c.scalar(alpha, x)), alpha);
}

ValueId mish(Call& c, ValueId x) { return c.mul(x, c.apply(Fn::tanh, {c.apply(Fn::softplus, {x})})); }

ValueId softsign(Call& c, ValueId x) {
  return c.div(x, c.apply(Fn::add, {c.apply(Fn::abs, {x}), c.scalar(1, x)}));
}

ValueId tangent(Call& c, ValueId x) {
  return c.apply(Fn::div, {c.apply(Fn::sin, {x}), c.apply(Fn::cos, {x})});
}

ValueId hyperbolic_cosine(Call& c, ValueId x) {
  const ValueId rising = c.apply(Fn::exp, {x});
  return c.scaled(c.add(rising, c.apply(Fn::exp, {c.apply(Fn::neg, {x})})), 0.5);
}

/// A difference of exponentials would cancel near 0.
ValueId hyperbolic_sine(Call& c, ValueId x) {
  return c.apply(Fn::mul, {hyperbolic_cosine(c, x), c.apply(Fn::tanh, {x})});
}

ValueId thresholded_relu(Call& c, ValueId x) {
  return c.apply(Fn::select, {c.less(c.scalar(c.real("alpha", 1), x), x), x, c.scalar(0, x)});
}

ValueId shrink(Call& c, ValueId x) {
  const ValueId bias = c.scalar(c.real("bias", 0), x), limit = c.scalar(c.real("lambd", 0.5F), x);
  const ValueId above = c.apply(Fn::select, {c.less(limit, x), c.sub(x, bias), c.scalar(0, x)});
  return c.apply(Fn::select, {c.less(x, c.apply(Fn::neg, {limit})), c.add(x, bias), above});
}

ValueId is_infinite(Call& c) {
  const ValueId x = c.input(0);
  const bool positive = c.flag("detect_positive", true), negative = c.flag("detect_negative", true);
  if (!positive && !negative) return c.less(x, x);
  const double infinity = std::numeric_limits<double>::infinity();
  return c.apply(Fn::equal, {positive && negative ? c.apply(Fn::abs, {x}) : x,
                             c.scalar(positive ? infinity : -infinity, x)});
}

ValueId cast_to(Call& c, int64_t code) {
  c.irrelevant("round_mode");  // It concerns only E8M0, which is refused.
  const ValueId x = c.input(0);
  const bool saturates = c.flag("saturate", true);
  if (const Float8Format* format = float8_format(code))
    return c.emit(format->cast(c.type(x), saturates), {x});
  return c.cast(x, element_type(code, "its result"));
}

ValueId dropout(Call& c) {
  c.irrelevant("seed");
  c.irrelevant("ratio");
  c.optional_input(1);
  if (c.has_input(2) && c.known_integer(2, "training_mode") != 0 &&
      (!c.has_input(1) || c.known(1, "ratio").reals() != std::vector{0.0})) {
    throw UserError("it is in training mode. Export the model for inference, after model.eval()");
  }
  const ValueId x = c.input(0);
  if (c.wants(1)) c.set_output(1, c.filled(c.shape(x), 1, c.opset() < 10 ? c.type(x) : DType::boolean));
  return x;
}

ValueId bitwise_not(Call& c) {
  const ValueId x = c.input(0);
  return c.apply(Fn::bit_xor, {x, c.apply(Fn::neg, {c.scalar(1, x)})});
}

/// A power of two that is too large wraps to 0, and so does the product or quotient.
ValueId bit_shift(Call& c) {
  const ValueId x = c.input(0);
  if (is_float(c.type(x)) || is_signed_integer(c.type(x)))
    throw UserError("it shifts {}, but takes only unsigned integers", name_of(c.type(x)));
  c.required<std::string>("direction");
  const ValueId factor = c.apply(Fn::pow, {c.scalar(2, x), c.input(1)});
  return c.choice("direction", {"LEFT", "RIGHT"}) == 0 ? c.mul(x, factor) : c.div(x, factor);
}

constexpr Converter elementwise_table[] = {
    {"Abs", direct<Fn::abs>},
    {"Acos", direct<Fn::acos>},
    {"Acosh", direct<Fn::acosh>},
    {"Add", direct<Fn::add>},
    {"And", direct<Fn::logical_and>},
    {"Asin", direct<Fn::asin>},
    {"Asinh", direct<Fn::asinh>},
    {"Atan", direct<Fn::atan>},
    {"Atanh", direct<Fn::atanh>},
    {"BitShift", bit_shift},
    {"BitwiseAnd", direct<Fn::bit_and>},
    {"BitwiseNot", bitwise_not},
    {"BitwiseOr", direct<Fn::bit_or>},
    {"BitwiseXor", direct<Fn::bit_xor>},
    {"Cast", [](Call& c) { return cast_to(c, c.required<int64_t>("to")); }},
    {"CastLike", [](Call& c) { return cast_to(c, element_code(c.type(c.input(1)))); }},
    {"Ceil", direct<Fn::ceil>},
    {"Celu", in_steps<celu>},
    {"Clip", clip},
    {"Cos", direct<Fn::cos>},
    {"Cosh", in_steps<hyperbolic_cosine>},
    {"Div", direct<Fn::div>},
    {"Dropout", dropout},
    {"Elu", in_steps<elu>},
    {"Equal", direct<Fn::equal>},
    {"Erf", direct<Fn::erf>},
    {"Exp", direct<Fn::exp>},
    {"Floor", direct<Fn::floor>},
    {"Gelu", gelu},
    {"Greater", swapped<Fn::less>},
    {"GreaterOrEqual", swapped<Fn::less_equal>},
    {"HardSigmoid", hard_sigmoid},
    {"HardSwish", direct<Fn::hard_swish>},
    {"Identity", [](Call& c) { return c.any_input(0); }},
    {"IsInf", is_infinite},
    {"IsNaN", direct<Fn::is_nan>},
    {"LeakyRelu", leaky_relu},
    {"Less", direct<Fn::less>},
    {"LessOrEqual", direct<Fn::less_equal>},
    {"Log", direct<Fn::log>},
    {"Max", variadic<Fn::max>},
    {"Mean", mean},
    {"Min", variadic<Fn::min>},
    {"Mish", in_steps<mish>},
    {"Mod", modulo},
    {"Mul", direct<Fn::mul>},
    {"Neg", direct<Fn::neg>},
    {"Not", direct<Fn::logical_not>},
    {"Or", direct<Fn::logical_or>},
    {"PRelu", prelu},
    {"Pow", power},
    {"Reciprocal", reciprocal},
    {"Relu", direct<Fn::relu>},
    {"Round", direct<Fn::round>},
    {"Selu", in_steps<selu>},
    {"Shrink", in_steps<shrink>},
    {"Sigmoid", direct<Fn::sigmoid>},
    {"Sign", direct<Fn::sign>},
    {"Sin", direct<Fn::sin>},
    {"Sinh", in_steps<hyperbolic_sine>},
    {"Softplus", direct<Fn::softplus>},
    {"Softsign", in_steps<softsign>},
    {"Sqrt", direct<Fn::sqrt>},
    {"Sub", direct<Fn::sub>},
    {"Sum", variadic<Fn::add>},
    {"Swish", swish},
    {"Tan", in_steps<tangent>},
    {"Tanh", direct<Fn::tanh>},
    {"ThresholdedRelu", in_steps<thresholded_relu>},
    {"Where", direct<Fn::select>},
    {"Xor", direct<Fn::logical_xor>},
};

}  // namespace

std::span<const Converter> elementwise_converters() { return elementwise_table; }

}  // namespace ridgeline::importer
