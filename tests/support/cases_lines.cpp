#include <cfloat>
#include <cmath>

#include "ops/fusions/fused_norm.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using enum DType;

void add_norm_cases(CaseTable& t) {
  const auto layer = [](int64_t axis, bool keep_sum = false) {
    return FusedNorm{{Norm::Kind::layer, axis, 1e-5}, keep_sum}.op();
  };
  const auto affine = [](Shape shape) { return in(std::move(shape)).as(f32).constant(); };
  const Slot tokens = in({2, 19, 384}).of(normal(0.5, 2));
  t.add("layer", layer(2), {tokens, affine({384}), affine({384})});
  t.add("layer_mish", Norm{.axis = 2, .epsilon = 1e-5, .epilogue = mish()},
        {tokens, affine({384}), affine({384})});
  t.add("rms_elu_keep_sum", FusedNorm{{.kind = Norm::Kind::rms, .axis = 1, .epilogue = elu()}, true}.op(),
        {in({3, 5003}), absent(), absent(), in({3, 5003})});
  t.add("layer_keep_sum", layer(2, true), {tokens, affine({384}), affine({384}), tokens});
  t.add("layer_residual_odd", layer(1),
        {in({7, 77}), absent(), in({77}).constant(), in({7, 77}).misaligned()});
  t.add("layer_wide", layer(1), {in({2, 6, 3001}).of(normal(1, 1))});
  t.add("layer_one_long_row", layer(1, true),
        {in({1, 40003}).of(normal(3, 1)), affine({40003}), affine({40003}), in({1, 40003})});
  t.add("layer_narrow_large_epsilon", Norm{Norm::Kind::layer, 1, 0.5}, {in({301, 3}), affine({3})});
  t.add("layer_many_short_rows", layer(1, true), {in({2203, 201}), affine({201}), absent(), in({2203, 201})});
  t.add("layer_of_views", layer(1),
        {in({5, 6, 4}).strided({1, -40, 10}), in({6, 4}).nested({1, 0}), affine({6, 4})},
        {out().nested({2, 0, 1})});
  t.add("rms", Norm{Norm::Kind::rms, 1, 1e-6}, {in({5, 4096}).of(normal(100, 300)), in({4096}).constant()});
  t.add("rms_keep_sum_in_f32", FusedNorm{{Norm::Kind::rms, 1, 1e-6}, true}.op(),
        {in({9, 136}), affine({136}), absent(), in({9, 136}).as(f32)}, {out(), out().as(f32)});
  if (!t.once()) return;
  // A variance taken as E[x^2] - E[x]^2 is out by several percent here.
  t.add("layer_large_mean", layer(1), {in({6, 768}).of(normal(1000, 1))}).conditioning = 100;
  t.add("layer_f64", layer(1), {in({3, 50}).as(f64), affine({50}).as(f64)});
}

void add_softmax_cases(CaseTable& t) {
  const Fill logits = normal(0, 3);
  t.add("rows", Softmax{2}, {in({3, 11, 197}).of(logits)});
  t.add("short_rows", Softmax{1}, {in({301, 2}).of(logits).misaligned()});
  t.add("many_short_rows", Softmax{1}, {in({17001, 49}).of(logits)});
  for (const int64_t length : {1, 3, 4, 5, 32})
    t.add("rows_of_" + std::to_string(length), Softmax{1, length == 5},
          {in({131, length}).of(sprinkled(logits, 97, {-INFINITY, NAN}))});
  t.add("long_rows", Softmax{1}, {in({2, 30522})}, {out().as(f32)});
  t.add("masked", Softmax{1}, {in({9, 128}).of(sprinkled(normal(100, 3), 3, {-INFINITY, -FLT_MAX, -1e4}))});
  t.add("masked_at_the_start", Softmax{1},
        {in({2, 2500}).of(by_index([](int64_t i) { return i % 2500 < 2100 ? -INFINITY : i % 7 - 120.0; }))});
  t.add("log", Softmax{1, true}, {in({5, 1000}).of(normal(0, 30))});
  t.add("channels", Softmax{1}, {in({2, 21, 5, 7}).of(logits)});
  t.add("log_channels_last", Softmax{1, true}, {in({2, 21, 5, 7}).channels_last()}, {out().channels_last()});
  t.add("of_a_view", Softmax{0}, {in({9, 6}).strided({-20, 3})}, {out().nested({1, 0})});
  if (!t.once()) return;
  t.add("f64", Softmax{1}, {in({3, 37}).as(f64)});
  t.add("log_f64", Softmax{1, true},
        {in({3, 11, 5}).as(f64).of(sprinkled(normal(900, 3), 41, {-INFINITY, NAN}))});
}

void add_reduce_cases(CaseTable& t) {
  using enum Reduce::Kind;
  // Sums that do not cancel, so that even a lone output has a meaningful relative error.
  const Fill offset = normal(1, 1);
  const Fill ties = whole_numbers(-9, 9);
  t.add("mean_of_rows", Reduce{mean, {2}}, {in({3, 17, 385}).of(offset)});
  t.add("mean_of_planes", Reduce{mean, {2, 3}}, {in({2, 24, 7, 7}).of(offset)});
  t.add("mean_of_planes_last", Reduce{mean, {2, 3}}, {in({2, 40, 29, 31}).channels_last().of(offset)});
  t.add("mean_past_f16", Reduce{mean, {1}}, {in({2, 4096}).of(normal(300, 10))});
  t.add("sum_of_all", Reduce{sum, {0, 1}}, {in({7, 3001}).of(offset)}, {out().as(f32)});
  t.add("sum_of_columns", Reduce{sum, {0}}, {in({1030, 13}).of(offset).misaligned()});
  t.add("sum_of_outer_and_inner", Reduce{sum, {0, 2}},
        {in({4, 5, 6, 3}).strided({200, -36, 0, 2}).of(offset)}, {out().channels_last()});
  t.add("mean_of_short_rows", Reduce{mean, {1}}, {in({301, 3}).of(offset)});
  t.add("max_of_short_rows_nan", Reduce{max, {1}}, {in({259, 29}).of(sprinkled(offset, 401, {NAN}))});
  t.add("sum_of_many_rows", Reduce{sum, {1}}, {in({300, 33}).of(offset)});
  t.add("prod", Reduce{prod, {1}}, {in({70, 5}).of(uniform(-2, 2))});
  t.add("max_of_middle_nan", Reduce{max, {1}},
        {in({3, 50, 33}).of(sprinkled(normal(-9, 1), 401, {NAN, -INFINITY}))})
      .exact = true;
  t.add("min_of_rows_nan", Reduce{min, {1}},
        {in({6, 700}).of(sprinkled(normal(9, 1), 1399, {NAN, -INFINITY}))})
      .exact = true;
  t.add("arg_max_of_rows", Reduce{arg_max, {1}}, {in({5, 3000}).of(whole_numbers(-250, -1))});
  t.add("arg_min_of_channels", Reduce{arg_min, {1}}, {in({2, 21, 9, 5}).of(ties)});
  for (const int64_t axis : {0, 1}) {
    t.add(axis == 0 ? "arg_min_of_columns_nan" : "arg_min_of_rows_nan", Reduce{arg_min, {axis}},
          {in({37, 301}).of(sprinkled(whole_numbers(0, 90), 401, {NAN, -0.0, -INFINITY}))});
  }
  if (t.block != 0) {
    const Slot blocked = in({2, 2 * t.block, 7, 5}).blocked(t.block);
    t.add("mean_of_planes_blocked", Reduce{mean, {2, 3}}, {blocked.of(offset)}, {out().blocked(t.block)});
    t.add("arg_max_of_channels_blocked", Reduce{arg_max, {1}}, {blocked.of(ties)});
  }
  if (!t.once()) return;
  const Fill past_double = whole_numbers(-(1LL << 56), 1LL << 56);
  t.add("sum_i64", Reduce{sum, {1}}, {in({3, 70}).as(i64).of(past_double)});
  t.add("mean_i32", Reduce{mean, {0}}, {in({7, 9}).as(i32)});
  t.add("arg_max_i64", Reduce{arg_max, {1}},
        {in({2, 40}).as(i64).of(whole_numbers(1LL << 60, (1LL << 60) + 20))});
  t.add("max_bool", Reduce{max, {1}}, {in({40, 2}).as(boolean)});
  t.add("sum_f64", Reduce{sum, {1}}, {in({3, 70}).as(f64).of(offset)});
  t.add("mean_f64", Reduce{mean, {0}}, {in({9, 70}).as(f64).of(offset)});
  const Slot near_one = in({6, 50}).as(f64).of(sprinkled(normal(1, 1e-10), 131, {NAN}));
  t.add("min_f64", Reduce{min, {1}}, {near_one}).exact = true;
  t.add("arg_max_f64", Reduce{arg_max, {1}}, {near_one});
  t.add("sum_of_nothing", Reduce{sum, {1}}, {in({3, 0})});
}

}  // namespace

void add_line_cases(CaseTable& t) {
  add_norm_cases(t);
  add_softmax_cases(t);
  add_reduce_cases(t);
  t.add("rows", CumSum{1}, {in({3, 1100}).of(normal(1, 1))});
  t.add("exclusive_reverse", CumSum{1, true, true}, {in({2, 9, 5}).nested({2, 0, 1})});
  if (!t.once()) return;
  t.add("i64_exclusive", CumSum{1, true}, {in({2, 77}).as(i64).of(whole_numbers(0, 1LL << 55))});
  t.add("f64_of_columns", CumSum{0, true}, {in({9, 301}).as(f64).of(normal(1, 1))});
  t.add("i32_reverse", CumSum{0, false, true}, {in({33, 3}).as(i32)});
}

}  // namespace ridgeline::testing
