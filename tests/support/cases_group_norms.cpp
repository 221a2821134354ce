#include "ops/activation.h"
#include "support/case_table.h"

namespace ridgeline::testing {

void add_group_norm_cases(CaseTable& t) {
  const auto affine = [](int64_t channels) { return in({1, channels}).as(DType::f32).constant(); };
  const auto image = [](Shape shape) { return in(std::move(shape)).of(normal(0.5, 2)).channels_last(); };
  const auto norm = [](int64_t groups, Activation::Kind kind = Activation::Kind::none) {
    return GroupNorm{groups, 1e-5, Activation{kind}.epilogue()};
  };
  const Slot last = out().channels_last();
  t.add("silu", norm(8, Activation::Kind::silu), {image({2, 128, 13, 11}), affine(128), affine(128)}, {last});
  t.add("groups_of_ten", norm(8), {image({3, 80, 9, 7}), affine(80), affine(80)}, {last});
  t.add("many_pixels", norm(4, Activation::Kind::relu),
        {image({1, 16, 151, 249}), affine(16), affine(16), image({1, 16, 151, 249})}, {last});
  t.add("instance_3d", GroupNorm{24, 1e-5, mish()}, {image({2, 24, 7, 9, 5}), affine(24), affine(24)},
        {last});
  t.add("odd_channels_1d", norm(7), {image({2, 21, 333}), absent(), affine(21)}, {last});
  t.add("one_wide_group", norm(1), {image({2, 1031, 5})}, {last});
  t.add("for_each_image", norm(4), {image({3, 32, 5, 5}), in({3, 32}), in({3, 32}).strided({70, 2})}, {last});
  t.add("no_pixels", norm(3), {in({5, 48}), affine(48)});
  t.add("planes", norm(3, Activation::Kind::silu),
        {in({2, 6, 100, 104}).of(normal(3, 1)), affine(6), affine(6), in({2, 6, 100, 104})});
  t.add("odd_planes", norm(5), {in({3, 5, 7, 9}).misaligned(), affine(5)});
  t.add("between_layouts", norm(2), {in({2, 8, 5, 6}).strided({1, 140, -20, 2})}, {last});
  t.add("to_f32", norm(2), {image({1, 16, 37}), affine(16), absent(), image({1, 16, 37}).as(DType::f32)},
        {last.as(DType::f32)});
  if (t.block != 0)
    t.add("blocked", norm(4), {in({2, 2 * t.block, 5, 3}).blocked(t.block)}, {out().blocked(t.block)});
  // A group that does not vary gives its bias exactly, however small epsilon is.
  t.add("constant", GroupNorm{2, 1e-30}, {image({1, 16, 41, 23}).of(reals({0.7})), affine(16), affine(16)},
        {last});
  if (!t.once()) return;
  // A variance taken as E[x^2] - E[x]^2 is out by several percent here.
  t.add("large_mean", norm(4), {image({1, 32, 60, 50}).of(normal(1000, 1))}, {last}).conditioning = 100;
  // And here, if it is taken about the first element.
  const Fill spike =
      by_index([](int64_t i) { return i % 90000 == 0 ? 3e4 : static_cast<double>(i * i % 11); });
  t.add("first_far_out", norm(4), {image({1, 4, 300, 300}).of(spike)}, {last});
  t.add("f64", norm(2), {image({2, 6, 50}).as(DType::f64), affine(6).as(DType::f64)}, {last});
}

}  // namespace ridgeline::testing
