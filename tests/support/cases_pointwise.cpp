#include <cfloat>
#include <cmath>

#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using enum DType;

/// One output for each of `functions`, which read as many of the inputs as they take.
Pointwise each_of(const std::vector<Fn>& functions, DType type) {
  Pointwise op;
  for (const Fn fn : functions) {
    for (int64_t i = std::ssize(op.program); i < traits_of(fn).operands; ++i) op.input(i, type);
  }
  for (const Fn fn : functions) {
    std::vector<int64_t> operands{0, 1, 2};
    operands.resize(traits_of(fn).operands);
    op.results.push_back(op.call(fn, operands));
  }
  return op;
}

Pointwise casts(DType from, const std::vector<DType>& targets) {
  Pointwise op;
  const int64_t x = op.input(0, from);
  for (const DType to : targets) op.results.push_back(op.convert(x, to));
  return op;
}

/// relu(a * b + c)
Pointwise scale_shift(DType type) {
  Pointwise op;
  const int64_t product = op.call(Fn::mul, {op.input(0, type), op.input(1, type)});
  op.results = {op.call(Fn::relu, {op.call(Fn::add, {product, op.input(2, type)})})};
  return op;
}

void add_function_cases(CaseTable& t, DType type, const std::string& suffix) {
  const Slot x = in({3, 337}).as(type);
  const Slot wide = x.of(sprinkled(normal(0, 3), 50, {0, 1e-4, -20, 20, -100, 100, -1e4, 1e4}));
  t.add("arithmetic" + suffix,
        each_of({Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::min, Fn::max, Fn::leaky_relu}, type), {x, x});
  t.add("remainders" + suffix, each_of({Fn::mod, Fn::fmod}, type),
        {x.of(normal(0, 10)), x.of(reals({2, -2, 0.75, -3.5, 7}))});
  t.add("roundings" + suffix,
        each_of({Fn::neg, Fn::abs, Fn::sign, Fn::floor, Fn::ceil, Fn::round, Fn::relu}, type),
        {x.of(sprinkled(normal(0, 3), 7, {0, 0.5, -0.5, 1.5, 2.5, -2.5, 3e4}))})
      .exact = true;
  t.add("of_positives" + suffix, each_of({Fn::sqrt, Fn::log, Fn::pow}, type), {x.of(uniform(0.05, 9)), x});
  t.add("transcendental" + suffix, each_of({Fn::exp, Fn::sin, Fn::cos}, type), {x.of(uniform(-30, 10))});
  t.add("inverses_within_one" + suffix, each_of({Fn::asin, Fn::acos, Fn::atanh}, type),
        {x.of(uniform(-0.99, 0.99))});
  t.add("inverses_anywhere" + suffix, each_of({Fn::atan, Fn::asinh}, type), {wide});
  t.add("acosh" + suffix, each_of({Fn::acosh}, type), {x.of(uniform(1, 50))});
  t.add("activations" + suffix,
        each_of(
            {Fn::erf, Fn::tanh, Fn::sigmoid, Fn::silu, Fn::hard_swish, Fn::gelu, Fn::gelu_tanh, Fn::softplus},
            type),
        {wide});
}

void add_edge_cases(CaseTable& t) {
  const Fill edges = reals({NAN, INFINITY, -INFINITY, 0, -2, 3, 0.5});
  t.add(
      "nan_in_pairs",
      each_of({Fn::min, Fn::max, Fn::add, Fn::div, Fn::equal, Fn::less, Fn::less_equal, Fn::is_nan}, t.real),
      {in({7, 1}).of(edges), in({21}).of(edges)});
  t.add("nan_in_functions",
        each_of({Fn::relu, Fn::sign, Fn::sqrt, Fn::log, Fn::exp, Fn::tanh, Fn::sigmoid, Fn::erf}, t.real),
        {in({35}).of(edges)});
  t.add("nan_in_inverses", each_of({Fn::asin, Fn::acos, Fn::atan}, t.real), {in({35}).of(edges)});
  t.add("far_powers", each_of({Fn::pow}, t.real),
        {in({5, 1}).of(reals({0, 1e-3, 1, 1.5, 300})), in({32}).of(reals({0.25, 1, 7, 60, 1000}))});
  t.add("nan_in_activations",
        each_of({Fn::hard_sigmoid, Fn::hard_swish, Fn::silu, Fn::gelu, Fn::softplus}, t.real),
        {in({70}).of(sprinkled(normal(0, 3), 9, {NAN})), in({}).of(reals({0.25})).constant(),
         in({}).of(reals({0.5})).constant()});

  Pointwise powers;
  const int64_t base = powers.input(0, t.real);
  for (const double exponent : {2.0, 3.0, 0.5, -1.0, 0.0}) {
    powers.results.push_back(powers.call(Fn::pow, {base, powers.constant(exponent, t.real)}));
  }
  powers.results.push_back(powers.call(Fn::pow, {base, powers.input(1, t.real)}));
  t.add("powers_of_negatives", powers,
        {in({67}).of(sprinkled(normal(0, 2), 10, {0})), in({67}).of(whole_numbers(-2, 3))});

  Pointwise mask;  // As exporters spell it, and then past the range of FP32.
  const int64_t kept = mask.convert(mask.input(0, i64), f32);
  const int64_t hidden = mask.call(Fn::sub, {mask.constant(1, f32), kept});
  const int64_t lowest = mask.call(Fn::mul, {hidden, mask.constant(-FLT_MAX, f32)});
  const int64_t score = mask.input(1, t.real);
  const int64_t positive = mask.call(Fn::less, {mask.constant(0, t.real), score});
  mask.results = {mask.call(Fn::add, {score, lowest}), mask.call(Fn::add, {lowest, lowest}),
                  mask.call(Fn::select, {positive, mask.constant(-INFINITY, t.real), score})};
  t.add("masks", mask, {in({2, 1, 19}).as(i64).of(whole_numbers(0, 1)), in({2, 5, 19})}).exact = true;
}

void add_integer_cases(CaseTable& t) {
  const auto pairs = [&](DType type, const std::vector<int64_t>& values) {
    const Slot column = in({std::ssize(values), 1}).as(type).of(integers(values));
    const Slot row = in({std::ssize(values)}).as(type).of(integers(values));
    t.add(std::string(name_of(type)),
          each_of({Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::mod, Fn::fmod, Fn::min, Fn::max, Fn::less}, type),
          {column, row});
    t.add("bits_of_" + std::string(name_of(type)),
          each_of({Fn::bit_and, Fn::bit_or, Fn::bit_xor, Fn::scramble}, type), {column, row});
  };
  pairs(i64, {0, 1, -1, 7, -3, (1LL << 53) + 1, INT64_MAX, INT64_MIN});
  pairs(u64, {0, 1, 7, (1LL << 53) + 1, INT64_MIN, -1});
  pairs(i32, {0, 1, -1, 7, -3, (1 << 24) + 1, INT32_MAX, INT32_MIN});
  pairs(u8, {0, 1, 7, 128, 255});
  t.add("divisions_of_places", each_of({Fn::div, Fn::mod, Fn::fmod}, i64),
        {in({7, 1}).as(i64).of(integers({0, 1, 6, 49, 1000003, INT32_MAX - 1, INT32_MAX})),
         in({37}).as(i64).of(integers({1, 2, 3, 7, 49, 65536, INT32_MAX}))});
  t.add("i16",
        each_of({Fn::pow, Fn::neg, Fn::abs, Fn::sign, Fn::relu, Fn::floor, Fn::equal, Fn::less_equal}, i16),
        {in({7, 1}).as(i16).of(integers({0, 1, -1, 2, -7, 300, INT16_MIN})),
         in({6}).as(i16).of(integers({0, 1, 2, 7, -1, -2}))});

  Pointwise wraps;  // The sum wraps before it is widened.
  wraps.results = {wraps.convert(wraps.call(Fn::add, {wraps.input(0, i8), wraps.constant(100, i8)}), i32)};
  t.add("i8_wraps_between_steps", wraps, {in({101}).as(i8)});

  const Slot flags = in({131}).as(boolean);
  t.add("logic",
        each_of({Fn::logical_not, Fn::logical_and, Fn::logical_or, Fn::logical_xor, Fn::equal, Fn::select},
                boolean),
        {flags, flags, flags});
  t.add("select_i64", Pointwise::apply(Fn::select, {boolean, i64, i64}),
        {in({5, 1}).as(boolean), in({5, 9}).as(i64).of(whole_numbers(INT64_MIN, INT64_MAX)), in({}).as(i64)});
  t.add("casts_of_i64", casts(i64, {f32, f64, i32, i8, u16, u32, boolean}),
        {in({9}).as(i64).of(integers({0, 1, -1, 256, -129, 70000, (1LL << 40) + 3, INT64_MAX, INT64_MIN}))})
      .exact = true;
  t.add("casts_of_bool", casts(boolean, {f32, f16, i64}), {flags}).exact = true;
}

void add_double_cases(CaseTable& t) {
  add_function_cases(t, f64, "_f64");
  const Fill edges = reals({NAN, INFINITY, -INFINITY, 0, -2, 3, 1e-310, 1e305, -705, -800, 800});
  const Slot x = in({53}).as(f64).of(edges);
  t.add("edges_f64", each_of({Fn::sqrt, Fn::log, Fn::exp, Fn::tanh, Fn::sigmoid, Fn::relu, Fn::is_nan}, f64),
        {x});
  t.add("comparisons_f64", each_of({Fn::equal, Fn::less, Fn::less_equal, Fn::max}, f64),
        {in({5, 1}).as(f64).of(reals({1, 1 + 0x1p-40, NAN, 1e-300, 0})),
         in({4}).as(f64).of(reals({1, 0, 1e300, NAN}))})
      .exact = true;
  t.add("casts_of_f64", casts(f64, {f32, f16, i16, i32, u32, i64, boolean}),
        {in({45}).as(f64).of(sprinkled(
            normal(0, 100), 3, {NAN, -INFINITY, 0, 1e-300, 3 - 0x1p-40, 0x1p31 - 1, 0x1p63, -1e300}))})
      .exact = true;
  t.add("in_place_f64", scale_shift(f64),
        {in({33, 64}).as(f64), in({64}).as(f64).constant(), in({33, 1}).as(f64)})
      .in_place = true;

  Pointwise mixed;  // Neither the constant nor the integers fit a float.
  const int64_t real = mixed.convert(mixed.input(0, f32), f64),
                whole = mixed.convert(mixed.input(1, i64), f64);
  const int64_t tenth = mixed.call(Fn::mul, {real, mixed.constant(0.1, f64)});
  mixed.results = {
      mixed.call(Fn::select, {mixed.call(Fn::less, {tenth, mixed.constant(0, f64)}), tenth, whole})};
  t.add("mixed_f64", mixed, {in({7, 48}), in({48}).as(i64).of(whole_numbers(1LL << 40, 1LL << 41))}).exact =
      true;
}

void add_layout_cases(CaseTable& t) {
  const Pointwise add = Pointwise::apply(Fn::add, {t.real, t.real});
  const Pointwise copy = Pointwise::copy(t.real);
  const Slot image = in({2, 24, 7, 9}), last = image.channels_last(), to_last = out().channels_last();
  for (const int64_t few : {2, 3, 4}) {
    const Slot planes = in({2, few, 7, 9});
    t.add("interleaving_" + std::to_string(few), copy, {planes}, {to_last});
    t.add("parting_" + std::to_string(few), copy, {planes.channels_last()});
    t.add("parting_bytes_" + std::to_string(few), Pointwise::cast(u8, t.real),
          {planes.as(u8).channels_last()});
  }
  t.add("short_loops", copy, {in({3, 40, 2, 2, 5}).nested({2, 0, 3, 1, 4})});
  t.add("large_with_tail", add, {in({70001}), in({70001})});
  t.add("many_short_rows", add, {in({12001, 49}), in({49})});
  t.add("scalars", add, {in({}), in({})});
  t.add("in_place", scale_shift(t.real), {in({33, 64}), in({64}).constant(), in({33, 1})}).in_place = true;
  t.add("misaligned", add, {in({8, 64}).misaligned(), in({8, 64})}, {out().misaligned()});
  t.add("per_channel", scale_shift(t.real), {image, in({24, 1, 1}).constant(), in({2, 24, 1, 1})});
  t.add("per_channel_last", scale_shift(t.real), {last, in({2, 24, 1, 1}), last}, {to_last});
  t.add("mixed_layouts", each_of({Fn::add, Fn::mul}, t.real), {image, last}, {to_last, out()});
  t.add("of_views", scale_shift(t.real),
        {in({3, 5, 16}).strided({200, 36, 1}), in({3, 5, 16}).strided({-80, 16, -1}),
         in({3, 5, 16}).strided({1, 0, 3})});
  t.add("copy_transposed", copy, {in({3, 67, 45}).nested({0, 2, 1})}).exact = true;
  t.add("copy_heads", copy, {in({2, 3, 17, 32}).nested({0, 2, 1, 3})}).exact = true;
  t.add("copy_rank_6", copy, {in({2, 3, 2, 5, 2, 3}).nested({5, 0, 3, 1, 4, 2})}).exact = true;
  t.add("copy_image_to_last", Pointwise::copy(f32), {in({2, 3, 19, 23}).as(f32)}, {to_last.as(t.real)})
      .exact = true;
  t.add("copy_from_last", copy, {in({2, 40, 9, 11}).channels_last()}, {out().as(f32)}).exact = true;
  if (t.block == 0) return;

  const Slot plain = in({2, 2 * t.block, 5, 7}), blocked = plain.blocked(t.block);
  const Slot to_blocked = out().blocked(t.block);
  t.add("copy_to_blocked", copy, {plain}, {to_blocked}).exact = true;
  t.add("copy_blocked_to_last", copy, {blocked}, {to_last}).exact = true;
  t.add("per_channel_blocked", scale_shift(t.real),
        {blocked, in({2 * t.block, 1, 1}).constant(), in({2, 1, 5, 7})}, {to_blocked})
      .in_place = true;
}

}  // namespace

void add_pointwise_cases(CaseTable& t) {
  add_function_cases(t, t.real, "");
  add_edge_cases(t);
  add_layout_cases(t);
  t.add("casts_to_integers", casts(t.real, {i8, u8, i32, u32, i64, u64, boolean}),
        {in({45}).of(
            sprinkled(normal(0, 100), 3, {NAN, INFINITY, -INFINITY, 0, -0.9, 0x1p31, 0x1p63, -3e38}))});
  if (!t.once()) return;

  add_double_cases(t);
  add_integer_cases(t);
  // Ties, subnormals and overflows of both narrow types.
  const Fill borders =
      sprinkled(normal(), 3, {1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-8, 1 + 0x3p-8, 3e-6, 65519, 65520, NAN});
  t.add("casts_round", casts(f32, {f16, bf16, f64}), {in({99}).of(borders)}, {out().as(f32), out().as(f32)})
      .exact = true;
  Pointwise stores = Pointwise::copy(f32);
  stores.results = {0, 0};
  t.add("stores_round", stores, {in({99}).of(borders)}, {out().as(f16), out().as(bf16)}).exact = true;
  t.add("mixed_floats", scale_shift(f16), {in({5, 40}).as(f16), in({40}).as(bf16), in({5, 40}).as(f32)},
        {out().as(f32)});
  t.add("copy_bytes_transposed", Pointwise::copy(u8), {in({37, 50}).as(u8).nested({1, 0})});
  t.add("copy_i64_broadcast", Pointwise::copy(i64), {in({4, 33}).as(i64).strided({0, 1})});
}

}  // namespace ridgeline::testing
