// Scales are powers of two and biases are quarters, so FP32 holds every step exactly, and 8-bit results must
// equal the reference's.

#include <bit>
#include <cmath>

#include "ops/activation.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using Kind = Activation::Kind;
using enum DType;

const Pointwise relu = Activation{Kind::relu}.epilogue();

Slot bytes(Shape shape) { return in(std::move(shape)).as(u8).of(whole_numbers(0, 255)); }
Slot image(Shape shape) { return bytes(std::move(shape)).channels_last(); }
Slot vector(int64_t size, std::vector<double> values) {
  return in({size}).as(f32).of(reals(std::move(values))).constant();
}
Slot bias(int64_t size) { return vector(size, {60.25, -7.5, 128, 0, 31.75}); }
Slot level(int64_t value) { return in({1}).as(i32).of(integers({value})).constant(); }

class Rows {
 public:
  Rows(CaseTable& table, int64_t bits) : t_(table), bits_(bits), limit_(int64_t{1} << (bits - 1)) {}

  void add_convolutions() const {
    const Slot last = out().channels_last();
    t_.add("3x3_to_bytes", conv(1, 1, relu, u8),
           {image({2, 32, 9, 11}), weights({48, 32, 3, 3}), bias(48), absent(), scales(48, 288)}, {last});
    t_.add("3x3_odd_channels_to_floats", conv(2, 1, Activation{Kind::silu}.epilogue(), f32),
           {image({1, 19, 10, 7}), weights({21, 19, 3, 3}), vector(21, {0.5, -1}), absent(),
            scales(21, 171, 0x1p-5)},
           {last});
    t_.add("stem_with_input_zero", conv(2, 3, relu, u8),
           {image({1, 3, 23, 21}), weights({32, 3, 7, 7}), bias(32), absent(), scales(32, 147), absent(),
            absent(), level(114)},
           {last});
    t_.add("dilated_with_input_zero", Conv{{1, 1}, {6, 6}, {6, 6}, {6, 6}, 1, {}, {f32, bits_}},
           {image({1, 16, 9, 14}), weights({16, 16, 3, 3}), bias(16), absent(), scales(16, 144), absent(),
            absent(), level(7)},
           {last});
    t_.add("residual_of_bytes", conv(1, 1, relu, u8),
           {image({2, 16, 7, 7}), weights({40, 16, 3, 3}), bias(40), image({2, 40, 7, 7}), scales(40, 144),
            vector(40, {0.5, 0.25})},
           {last});
    t_.add("1x1_residual_of_floats_and_output_zero",
           conv(1, 0, Activation{Kind::clip, -20, 90}.epilogue(), u8),
           {image({1, 24, 6, 13}), weights({35, 24, 1, 1}), bias(35),
            in({1, 35, 6, 13}).of(whole_numbers(-40, 40)).channels_last(), scales(35, 24),
            vector(35, {2, 0.5}), vector(35, {40})},
           {last});
    t_.add("1x1_to_bf16", conv(1, 0, {}, f32),
           {image({1, 32, 5, 5}), weights({32, 32, 1, 1}), bias(32), absent(), scales(32, 32)},
           {last.as(bf16)});
    t_.add("1x1_to_signed_bytes", conv(2, 0, {}, i8),
           {image({1, 32, 7, 9}), weights({17, 32, 1, 1}), bias(17), absent(), scales(17, 32)}, {last});
    t_.add("depthwise_with_input_zero", conv(1, 2, relu, u8, 40),
           {image({2, 40, 8, 9}), weights({40, 1, 5, 5}), bias(40), absent(), scales(40, 25), absent(),
            absent(), level(13)},
           {last});
    t_.add("grouped", conv(1, 1, {}, u8, 3),
           {image({1, 15, 6, 6}), weights({21, 5, 3, 3}), bias(21), absent(), scales(21, 45)}, {last});
    t_.add("1d", Conv{{2}, {1}, {1}, {1}, 1, relu, {u8, bits_}},
           {image({2, 20, 31}), weights({24, 20, 3}), bias(24), absent(), scales(24, 60)}, {last});
    t_.add("row_major", conv(1, 1, relu, u8),
           {bytes({1, 8, 6, 5}), weights({8, 8, 3, 3}), bias(8), absent(), scales(8, 72)});
    t_.add("largest_pairs", conv(1, 0, {}, f32),
           {image({1, 64, 4, 4}).of(integers({255})), weights({16, 64, 1, 1}).of(integers({-limit_})),
            bias(16), absent(), vector(16, {1})},
           {last});
    if (bits_ < 8) return;
    t_.add("signed_with_input_zero", conv(1, 1, relu, i8),
           {image({1, 16, 7, 6}).as(i8).of(whole_numbers(-128, 127)), weights({16, 16, 3, 3}), bias(16),
            absent(), scales(16, 144), absent(), absent(), level(-100)},
           {last});
  }

  void add_matmuls() const {
    const auto matmul = [&](const Pointwise& activation, DType output) {
      return MatMul{activation, {output, bits_}};
    };
    t_.add("to_floats", matmul(Activation{Kind::gelu}.epilogue(), f32),
           {bytes({2, 13, 96}), weights({96, 80}), vector(80, {0.5, -1}), absent(), scales(80, 96, 0x1p-5)});
    t_.add("odd_sizes_to_bytes", matmul(relu, u8),
           {bytes({7, 37}), weights({37, 29}), bias(29), absent(), scales(29, 37)});
    t_.add("clipped_at_zero_to_bytes", matmul(Activation{Kind::clip, 0, 255}.epilogue(), u8),
           {bytes({70, 64}), weights({64, 32}), bias(32), absent(), scales(32, 64)});
    t_.add("one_row", matmul({}, f32),
           {bytes({1, 515}), weights({515, 100}), bias(100), absent(), scales(100, 515)});
    t_.add("residual_of_floats", matmul({}, f32),
           {bytes({3, 9, 64}), weights({64, 48}), bias(48), in({3, 9, 48}), scales(48, 64)});
    t_.add("residual_of_bytes_and_output_zero", matmul({}, u8),
           {bytes({18, 64}), weights({64, 33}), bias(33), bytes({18, 33}), scales(33, 64), vector(33, {0.25}),
            vector(33, {30})});
    t_.add("transposed_input", matmul({}, u8),
           {bytes({20, 32}).nested({1, 0}), weights({32, 16}), bias(16), absent(), scales(16, 32)});
    t_.add("largest_pairs", matmul({}, f32),
           {bytes({4, 64}).of(integers({255})), weights({64, 32}).of(integers({limit_ - 1})), bias(32),
            absent(), vector(32, {1})});
  }

 private:
  Conv conv(int64_t stride, int64_t pad, const Pointwise& activation, DType output,
            int64_t groups = 1) const {
    return {{stride, stride}, {1, 1}, {pad, pad}, {pad, pad}, groups, activation, {output, bits_}};
  }
  Slot weights(Shape shape) const {
    return in(std::move(shape)).as(i8).of(whole_numbers(-limit_, limit_ - 1)).constant();
  }
  /// They take a sum of `depth` products to about `size` times 60, so that a few saturate.
  Slot scales(int64_t count, int64_t depth, double size = 1) const {
    const double scale = size / std::bit_ceil(static_cast<uint64_t>(std::sqrt(depth) * limit_));
    return vector(count, {scale, scale / 2, scale});
  }

  CaseTable& t_;
  int64_t bits_;
  int64_t limit_;
};

}  // namespace

void add_quantised_cases(CaseTable& t, int64_t weight_bits) {
  const Rows rows(t, weight_bits);
  rows.add_convolutions();
  rows.add_matmuls();

  const Slot step = in({}).of(reals({0x1p-5})), zero = in({}).of(reals({100}));
  const Fill awkward = sprinkled(normal(0, 3), 7, {NAN, INFINITY, -INFINITY, 0x1p-6, 3 * 0x1p-6, 1e30});
  t.add("quantise_to_channels_last", Pointwise::quantise(f32, u8),
        {in({2, 3, 17, 19}).of(awkward), step, zero}, {out().channels_last()});
  t.add("quantise_signed_by_channel", Pointwise::quantise(f32, i8),
        {in({5, 37}).of(awkward), vector(37, {0.5, 0x1p-6}), zero});
  t.add("dequantise_signed", Pointwise::dequantise(i8, f32),
        {in({3, 45}).as(i8).of(whole_numbers(-128, 127)), step, zero})
      .exact = true;
  t.add("max_of_bytes", Pool{Pool::Kind::max, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
        {image({2, 35, 11, 12})}, {out().channels_last()});
}

}  // namespace ridgeline::testing
