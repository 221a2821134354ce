// Random numbers. Each is a hash of the run's seed, the node and the element's place, so every route and
// every device draws the same ones.

#include <bit>
#include <numbers>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/protos.h"

namespace ridgeline::importer {
namespace {

/// FP32 holds every multiple of one over this that is below 1.
constexpr int64_t levels = int64_t{1} << 24;

ValueId whole_number(Call& c, uint64_t bits) {
  return c.reshape(c.integer_list({static_cast<int64_t>(bits)}), {});
}

/// SplitMix64's sequence, with 48 bits of each number.
ValueId random_bits(Call& c, const Sizes& shape) {
  const uint64_t own = std::bit_cast<uint64_t>(c.real("seed", 0));
  const ValueId key =
      c.apply(Fn::scramble, {c.apply(Fn::bit_xor, {c.emit_all(Seed{}, {}).front(), whole_number(c, own)})});
  const ValueId state =
      c.add(c.mul(c.reshape(c.iota(element_count(shape)), shape), whole_number(c, 0x9e3779b97f4a7c15U)), key);
  return c.apply(Fn::bit_and, {c.apply(Fn::scramble, {state}), whole_number(c, levels * levels - 1)});
}

/// From 0 up to 1, by the lowest 24 bits.
ValueId fraction_of(Call& c, ValueId bits) {
  return c.scaled(c.cast(c.apply(Fn::bit_and, {bits, whole_number(c, levels - 1)}), DType::f32),
                  1.0 / levels);
}

ValueId uniform(Call& c, const Sizes& shape) {
  const double low = c.real("low", 0), high = c.real("high", 1);
  return c.shifted(c.scaled(fraction_of(c, random_bits(c, shape)), high - low), low);
}

/// By Box and Muller's method.
ValueId normal(Call& c, const Sizes& shape) {
  const ValueId bits = random_bits(c, shape);
  const ValueId above_zero = c.shifted(fraction_of(c, bits), 1.0 / levels);
  const ValueId radius = c.apply(Fn::sqrt, {c.apply(Fn::abs, {c.scaled(c.apply(Fn::log, {above_zero}), 2)})});
  const ValueId angle = c.scaled(fraction_of(c, c.div(bits, whole_number(c, levels))), 2 * std::numbers::pi);
  return c.shifted(c.scaled(c.mul(radius, c.apply(Fn::cos, {angle})), c.real("scale", 1)), c.real("mean", 0));
}

ValueId as_asked(Call& c, ValueId x, DType usual) {
  const std::optional<int64_t> code = c.find<int64_t>("dtype");
  return c.cast(x, code ? element_type(*code, "its result") : usual);
}

using Draw = ValueId (*)(Call&, const Sizes&);

template <Draw draw>
ValueId of_shape(Call& c) {
  const auto shape = c.required<Shape>("shape");
  check_size(shape, "its result");
  return as_asked(c, draw(c, shape), DType::f32);
}

template <Draw draw>
ValueId like_input(Call& c) {
  return as_asked(c, draw(c, c.shape(c.input(0))), c.type(c.input(0)));
}

ValueId bernoulli(Call& c) {
  const ValueId chance = c.input(0);
  return as_asked(c, c.less(fraction_of(c, random_bits(c, c.shape(chance))), c.cast(chance, DType::f32)),
                  c.type(chance));
}

/// Each draw is the number of classes whose running sum of probabilities it has reached.
ValueId multinomial(Call& c) {
  const ValueId logits = c.cast(c.input(0, 2), DType::f32);
  const Sizes shape = c.shape(logits);
  const ValueId sums = c.unsqueeze(c.emit(CumSum{1}, {c.emit(Softmax{1}, {logits})}), 1);
  // The last sum is 1 only up to rounding.
  const ValueId draws = c.mul(fraction_of(c, random_bits(c, {shape[0], c.integer("sample_size", 1), 1})),
                              c.slice(sums, 2, shape[1] - 1, 1));
  const ValueId reached =
      c.cast(c.apply(Fn::less_equal, {c.slice(sums, 2, 0, shape[1] - 1), draws}), DType::i32);
  return as_asked(c, c.squeeze(c.reduce(Reduce::Kind::sum, reached, {2}), {2}), DType::i32);
}

constexpr Converter random_table[] = {
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
    {"RandomNormal", of_shape<normal>},
    {"RandomNormalLike", like_input<normal>},
    {"RandomUniform", of_shape<uniform>},
    {"RandomUniformLike", like_input<uniform>},
};

}  // namespace

std::span<const Converter> random_converters() { return random_table; }

}  // namespace ridgeline::importer
