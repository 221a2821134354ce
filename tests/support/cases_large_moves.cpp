// The rows that reach the GPU's kernels for large transposes, long depthwise windows and large upsamplings.

#include <cmath>

#include "ops/activation.h"
#include "ops/fusions/depthwise_block.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

void add_transposing_cases(CaseTable& t) {
  const Slot last = out().channels_last();
  t.add("transposing_to_last", Pointwise::copy(t.real), {in({2, 72, 24, 31})}, {last}).exact = true;
  t.add("transposing_odd", Pointwise::copy(t.real), {in({3, 131, 201}).channels_last().misaligned()}).exact =
      true;
  t.add("transposing_narrow", Pointwise::copy(DType::f32), {in({1, 9, 90, 100}).as(DType::f32)}, {last});
  if (t.precision == Precision::fp16)
    t.add("transposing_large", Pointwise::copy(t.real), {in({1490, 1480}).nested({1, 0})}).exact = true;
  Pointwise both;
  const int64_t sum = both.call(Fn::add, {both.input(0, t.real), both.input(1, t.real)});
  both.results = {
      sum, both.call(Fn::mul, {both.call(Fn::sub, {sum, both.input(2, t.real)}), both.input(3, t.real)})};
  const Slot image = in({2, 40, 30, 33});
  t.add("transposing_program", both, {image, image.channels_last(), image, in({40, 1, 1}).constant()},
        {last, last});
  if (!t.once()) return;
  for (const DType type : {DType::u8, DType::i64}) {
    t.add(std::string("transposing_") + std::string(name_of(type)), Pointwise::copy(type),
          {in({5, 48, 3, 100}).as(type).nested({2, 0, 3, 1})})
        .exact = true;
  }
}

void add_long_window_cases(CaseTable& t) {
  struct Window {
    Shape taps, strides, dilations, before, after;
  };
  const auto add = [&](const char* name, const Shape& image, const Window& window, bool means = false) {
    const int64_t channels = image[1];
    Shape filter{channels, 1};
    filter.insert(filter.end(), window.taps.begin(), window.taps.end());
    const Conv conv{window.strides, window.dilations, window.before,
                    window.after,   channels,         Activation{Activation::Kind::silu}.epilogue()};
    const Slot x = in(image).channels_last();
    const bool keeps_size = !means && window.before == window.after && element_count(window.strides) == 1;
    t.add(std::string("depthwise_") + name, means ? DepthwiseBlock{conv, std::nullopt, true}.op() : conv,
          {x, in(filter).of(normal(0, 1 / std::sqrt(element_count(window.taps)))).constant(),
           in({channels}).as(DType::f32).constant(), keeps_size ? x : absent()},
          {out().channels_last()});
  };
  add("31_taps", {2, 144, 203}, {{31}, {1}, {1}, {15}, {15}});
  add("127_taps_causal", {1, 24, 301}, {{127}, {1}, {1}, {126}, {0}});
  add("33_taps_strided", {3, 8, 77}, {{33}, {2}, {2}, {5}, {31}});
  add("far_apart", {2, 32, 700}, {{3}, {1}, {256}, {256}, {256}});
  add("17x19", {1, 16, 21, 23}, {{17, 19}, {1, 1}, {1, 1}, {8, 9}, {8, 9}});
  add("7x7_of_many_regions", {2, 104, 45, 39}, {{7, 7}, {1, 1}, {1, 1}, {3, 3}, {3, 3}});
  add("5x5_strided_with_means", {3, 72, 61, 57}, {{5, 5}, {2, 2}, {1, 1}, {2, 1}, {2, 2}}, true);
}

}  // namespace

void add_large_move_cases(CaseTable& t) {
  add_transposing_cases(t);
  add_long_window_cases(t);
  if (t.precision == Precision::bf16) return;
  const Resize to_planes{
      .mode = t.once() ? Resize::Mode::cubic : Resize::Mode::linear,
      .coordinates = t.once() ? Resize::Coordinates::align_corners : Resize::Coordinates::half_pixel,
      .sizes = {2, 11, 171, 284},
      .scales = {1, 1, 9, 284.0 / 23}};
  t.add("upsampling_to_planes", to_planes, {in({2, 11, 19, 23}).within(16)}, {out().as(DType::f32)});
}

}  // namespace ridgeline::testing
