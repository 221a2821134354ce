#include <cmath>

#include "ops/fusions/gathered_sum.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using enum DType;

Pool pool2d(Pool::Kind kind, int64_t kernel, int64_t stride, int64_t pad, bool count_padding = false,
            bool ceil_mode = false) {
  return {kind, {kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}, count_padding, ceil_mode};
}

void add_pool_cases(CaseTable& t) {
  using enum Pool::Kind;
  const Slot to_last = out().channels_last();
  const Fill negative = normal(-5, 1);  // So that padding read as 0 would win.
  t.add("max", pool2d(max, 3, 2, 1), {in({2, 5, 15, 18}).of(negative)}).exact = true;
  t.add("max_last", pool2d(max, 3, 2, 1), {in({2, 32, 14, 13}).channels_last().of(negative)}, {to_last})
      .exact = true;
  t.add("max_ceil_nan_last", pool2d(max, 2, 2, 0, false, true),
        {in({1, 11, 7, 9}).channels_last().of(sprinkled(normal(), 23, {NAN, -INFINITY}))}, {to_last})
      .exact = true;
  t.add("max_1d_dilated", Pool{max, {3}, {2}, {2}, {2}, {0}}, {in({2, 3, 20}).strided({-150, 45, 2})}).exact =
      true;
  t.add("average_last", pool2d(average, 3, 1, 1), {in({1, 24, 8, 9}).channels_last()}, {to_last});
  t.add("average_ceil_counts_padding", pool2d(average, 3, 2, 1, true, true),
        {in({1, 3, 8, 10}).misaligned()});
  t.add("average_3d_asymmetric", Pool{average, {2, 3, 2}, {1, 2, 2}, {1, 1, 1}, {1, 0, 0}, {0, 2, 1}, true},
        {in({1, 4, 4, 7, 5})}, {to_last.as(f32)});
  if (t.block != 0) {
    const Slot blocked = in({2, 2 * t.block, 9, 10}).blocked(t.block), to_blocked = out().blocked(t.block);
    t.add("max_blocked", pool2d(max, 3, 2, 1), {blocked.of(negative)}, {to_blocked}).exact = true;
    t.add("average_blocked", pool2d(average, 2, 2, 0, false, true), {blocked}, {to_blocked});
  }
  if (t.once()) t.add("max_i8", pool2d(max, 2, 1, 1), {in({1, 2, 5, 5}).as(i8)});
}

void add_resize_cases(CaseTable& t) {
  t.add("antialiased",
        Resize{.mode = Resize::Mode::cubic,
               .sizes = {1, 5, 4, 7},
               .scales = {1, 1, 4.0 / 13, 0.7},
               .antialias = true},
        {in({1, 5, 13, 10}).channels_last()}, {out().channels_last()});
  using enum Resize::Mode;
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  const auto add = [&](const char* name, Resize op, const Slot& x, const Slot& y = out()) {
    for (size_t i = op.scales.size(); i < op.sizes.size(); ++i)
      op.scales.push_back(1.0 * op.sizes[i] / (*x.shape)[i]);
    t.add(name, op, {x}, {y}).exact = op.mode == nearest;
  };
  const Slot image = in({2, 3, 7, 10}), last = in({1, 24, 5, 6}).channels_last(),
             to_last = out().channels_last();
  add("nearest_doubles_last", {nearest, asymmetric, floor, {1, 24, 10, 12}}, last, to_last);
  add("nearest_ties_down", {nearest, half_pixel, round_prefer_floor, {2, 3, 17, 5}}, image);
  add("nearest_ties_up", {nearest, align_corners, round_prefer_ceil, {2, 3, 13, 4}}, image);
  add("nearest_ceil_of_a_view", {nearest, asymmetric, ceil, {7, 9}}, in({3, 4}).strided({-1, 5}));
  add("linear_last", {linear, half_pixel, floor, {1, 24, 13, 24}}, last, to_last);
  add("linear_last_to_f32_rows", {linear, pytorch_half_pixel, floor, {1, 21, 33, 40}},
      in({1, 21, 5, 5}).channels_last(), out().as(f32));
  add("linear_corners", {linear, align_corners, floor, {2, 3, 20, 7}}, image.misaligned());
  add("linear_3d", {linear, half_pixel_symmetric, floor, {1, 2, 1, 7, 8}, {1, 1, 0.5, 1.9, 1.7}},
      in({1, 2, 3, 4, 5}));
  add("cubic_of_wide_rows", {cubic, half_pixel, floor, {1, 3, 9, 101}}, in({1, 3, 9, 45}));
  add("linear_shrinks_wide_rows", {linear, half_pixel, floor, {1, 3, 9, 53}}, in({1, 3, 9, 100}));
  add("linear_of_three_channels", {linear, half_pixel, floor, {1, 3, 11, 43}},
      in({1, 3, 11, 29}).channels_last(), to_last);
  add("cubic", {cubic, half_pixel, floor, {2, 3, 16, 6}}, image);
  add("cubic_excludes_outside_last", {cubic, asymmetric, floor, {1, 24, 9, 11}, {}, -0.5, true}, last,
      to_last);
  if (t.block != 0) {
    const Slot blocked = in({2, 2 * t.block, 4, 5}).blocked(t.block);
    add("linear_blocked", {linear, half_pixel, floor, {2, 2 * t.block, 9, 10}}, blocked,
        out().blocked(t.block));
    add("nearest_blocked_to_rows", {nearest, asymmetric, floor, {2, 2 * t.block, 8, 10}}, blocked);
  }
  if (t.once()) add("nearest_u8", {nearest, asymmetric, floor, {2, 3, 14, 20}}, image.as(u8));
}

void add_copy_cases(CaseTable& t) {
  const size_t first = t.cases.size();
  const Slot to_last = out().channels_last();
  const auto last = [](Shape shape) { return in(std::move(shape)).channels_last(); };
  t.add("channels_last", Concat{1}, {last({2, 16, 5, 7}), last({2, 8, 5, 7}), last({2, 40, 5, 7})},
        {to_last});
  t.add("class_token", Concat{1}, {in({2, 1, 48}).constant(), in({2, 9, 48}).nested({0, 2, 1})});
  t.add("odd_parts", Concat{1},
        {in({5, 3}).misaligned(), in({5, 0}), in({5, 8}).as(f32), in({5, 2}).strided({0, -1})});
  t.add("many_short_rows", Concat{1}, {in({12001, 20}), in({12001, 29})});
  t.add("many_parts", Concat{0}, std::vector(40, in({1, 6})));

  t.add("constant_last", Pad{Pad::Mode::constant, {0, 0, 1, 0}, {0, 5, 2, 3}, -1.5}, {last({2, 3, 6, 5})},
        {to_last});
  t.add("edge", Pad{Pad::Mode::edge, {1, 3}, {2, 0}}, {in({4, 9}).strided({-20, 2})});
  t.add("reflect", Pad{Pad::Mode::reflect, {0, 0, 3, 7}, {0, 0, 1, 2}}, {in({1, 2, 6, 4})}, {out().as(f32)});
  t.add("wrap", Pad{Pad::Mode::wrap, {2, 7}, {1, 4}}, {in({5, 3})});

  const auto indices = [](Shape shape, int64_t low, int64_t high, DType type = i64) {
    return in(std::move(shape)).as(type).of(whole_numbers(low, high));
  };
  t.add("embedding", Gather{0}, {in({100, 72}).constant(), indices({2, 19}, -100, 99)});
  t.add("many_short_rows", Gather{0}, {in({100, 49}), indices({12001}, -100, 99)});
  t.add("embedding_from_f32", Gather{0}, {in({30, 13}).as(f32).constant(), indices({11}, 0, 29, i32)},
        {out().as(t.real)});
  t.add("out_of_range", Gather{1},
        {in({3, 5, 8}), in({8}).as(i64).of(integers({4, 5, -5, -6, 1LL << 32, INT64_MAX, INT64_MIN, 0}))});
  t.add("one_index_of_a_view", Gather{2}, {in({4, 3, 6}).strided({1, -50, 8}), indices({}, 2, 2).constant()},
        {out().nested({1, 0})});
  t.add("elements", Gather{1, true}, {in({4, 9, 6}), indices({3, 14, 5}, -11, 10).nested({2, 1, 0})});
  if (t.once()) {
    const Slot longs = in({6, 5}).as(i64).of(whole_numbers(INT64_MIN, INT64_MAX));
    t.add("i64", Concat{1}, {longs, longs});
    t.add("bool", Pad{Pad::Mode::constant, {0, 2}, {1, 3}, 1}, {in({3, 7}).as(boolean)});
    t.add("i64", Gather{0}, {longs, indices({20}, -9, 8, i32)});
  }
  for (size_t i = first; i < t.cases.size(); ++i) t.cases[i].exact = true;
}

void add_pick_cases(CaseTable& t) {
  using enum Scatter::Reduction;
  const auto indices = [](Shape shape, int64_t least, int64_t most, DType type = i64) {
    return in(std::move(shape)).as(type).of(whole_numbers(least, most));
  };
  const auto add_sum = [&](const char* name, int64_t taps, int64_t rows, const Slot& table, int64_t reach) {
    t.add(name, GatheredSum::op(),
          {table, indices({taps, rows}, -reach, reach - 1), in({taps, rows, 1}),
           in({taps, rows, 1}).as(boolean)});
  };
  add_sum("corners", 4, 1001, in({50, 37}), 50);
  add_sum("bags_of_a_view", 21, 5, in({9, 16}).nested({1, 0}).of(sprinkled(normal(0, 1), 71, {INFINITY})), 9);
  add_sum("out_of_range", 2, 30, in({7, 8}), 8);
  t.add("last_update_wins", Scatter{1},
        {in({4, 9, 6}), indices({3, 14, 5}, -11, 10).nested({2, 1, 0}), in({3, 14, 5})},
        {out().nested({0, 2, 1})})
      .exact = true;
  t.add("whole_rows", Scatter{0},
        {in({50, 33}).constant(), indices({7, 33}, 0, 49, i32).strided({1, 0}), in({7, 33})})
      .exact = true;
  // Small whole numbers add and multiply exactly in every type.
  for (const Scatter::Reduction reduction : {add, mul, max, min}) {
    const Fill small = whole_numbers(-2, 2);
    t.add(std::string(name_of(reduction)), Scatter{0, reduction},
          {in({5, 37}).of(small), indices({6, 37}, -5, 4), in({6, 37}).of(small)});
  }
  t.add("largest_with_ties", Top{1, 5},
        {in({3, 301}).of(sprinkled(whole_numbers(-50, 50), 200, {NAN, INFINITY}))});
  t.add("smallest_of_a_view", Top{0, 7, false}, {in({7, 4, 3}).strided({-30, 1, 8})},
        {out().nested({2, 0, 1})});
  if (!t.once()) return;
  const Slot longs = in({6, 5}).as(i64).of(whole_numbers(INT64_MIN, INT64_MAX));
  t.add("i64", Scatter{1, max}, {longs, indices({6, 5}, 0, 4), longs});
  t.add("f64_rows", Scatter{1, add},
        {in({2, 9, 37}).as(f64), indices({2, 14, 37}, -10, 9).strided({0, 1, 0}), in({2, 14, 37}).as(f64)});
  for (const int64_t filled : {3, 2}) {
    t.add("planes_of_" + std::to_string(filled), Scatter{0},
          {in({9, 4, 5, 3}), indices({6, 4, 5, filled}, 0, 8).strided({1, 0, 0, 0}), in({6, 4, 5, filled})})
        .exact = true;
  }
  t.add("two_of_eight", Top{1, 2}, {in({300, 8}).of(sprinkled(whole_numbers(-3, 3), 23, {NAN, -INFINITY}))});
  t.add("one_place_in_each_row", Scatter{1},
        {in({4, 9}), indices({4, 20}, 0, 8).strided({1, 0}), in({4, 20})})
      .exact = true;
  t.add("bool", Scatter{0}, {in({9}).as(boolean), indices({4}, 0, 8), in({4}).as(boolean)});
  t.add("few_of_many_rows", Top{1, 20}, {in({9, 1001}).of(sprinkled(normal(0, 1), 3001, {NAN, -INFINITY}))});
  t.add("i64", Top{1, 3}, {longs});
  t.add("thousands_of_many", Top{1, 2500}, {in({1, 300'000})});
  for (const bool largest : {false, true}) {
    t.add(largest ? "largest_few_of_many_with_ties" : "smallest_few_of_many_with_ties", Top{1, 30, largest},
          {in({3, 20'001}).of(sprinkled(whole_numbers(-900, 900), 1999, {NAN, INFINITY, -INFINITY}))});
  }
  t.add("whole_sort_with_ties", Top{0, 20'001, false},
        {in({20'001, 2}).of(sprinkled(whole_numbers(-500, 500), 200, {NAN, -0.0, -INFINITY}))});
  t.add("f64_of_long_lines", Top{1, 70}, {in({3, 5000}).as(f64)});
  t.add("u8", Top{0, 40, false}, {in({40}).as(u8)});
}

}  // namespace

void add_move_cases(CaseTable& t) {
  add_pool_cases(t);
  add_resize_cases(t);
  add_copy_cases(t);
  add_pick_cases(t);
}

}  // namespace ridgeline::testing
