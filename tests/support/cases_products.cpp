#include <cfloat>
#include <cmath>

#include "ops/activation.h"
#include "ops/fusions/depthwise_block.h"
#include "ops/fusions/gated_conv.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using Kind = Activation::Kind;
using enum DType;

const Pointwise relu = Activation{Kind::relu}.epilogue();
const Pointwise relu6 = Activation{Kind::clip, 0, 6}.epilogue();
const Pointwise silu = Activation{Kind::silu}.epilogue();

/// Scaled so that sums of `depth` products stay near 1, where activations bend.
Slot weights(Shape shape, int64_t depth) {
  return in(std::move(shape)).of(normal(0, 1 / std::sqrt(depth))).constant();
}

Slot filters(const Shape& shape) { return weights(shape, element_count(shape) / shape[0]); }
Slot matrix(int64_t k, int64_t n) { return weights({k, n}, k); }
Slot bias(int64_t size) { return in({size}).as(f32).constant(); }
Slot last(Shape shape) { return in(std::move(shape)).channels_last(); }

Conv conv2d(int64_t stride, int64_t pad, const Pointwise& activation = {}, int64_t groups = 1,
            int64_t dilation = 1) {
  return {{stride, stride}, {dilation, dilation}, {pad, pad}, {pad, pad}, groups, activation};
}

void add_depthwise_cases(CaseTable& t) {
  const Slot to_last = out().channels_last();
  t.add("depthwise_3x3", conv2d(1, 1, relu6, 12), {in({2, 12, 13, 17}), filters({12, 1, 3, 3}), bias(12)});
  t.add("depthwise_3x3_last", conv2d(1, 1, silu, 32),
        {last({2, 32, 15, 13}), filters({32, 1, 3, 3}), bias(32)}, {to_last});
  t.add("depthwise_5x5_stride_2_last", conv2d(2, 2, Activation{Kind::hard_swish}.epilogue(), 72),
        {last({1, 72, 14, 19}), filters({72, 1, 5, 5}), bias(72)}, {to_last});
  t.add("depthwise_7x7_residual_last", conv2d(1, 3, {}, 40),
        {last({2, 40, 7, 9}), filters({40, 1, 7, 7}), bias(40), last({2, 40, 7, 9})}, {to_last});
  t.add("depthwise_residual_unaligned_channels_last", conv2d(1, 1, {}, 18),
        {last({1, 18, 9, 9}), filters({18, 1, 3, 3}), bias(18), last({1, 18, 9, 9})}, {to_last});
  t.add("depthwise_dilated_odd_channels_last", conv2d(1, 4, relu, 19, 2),
        {last({1, 19, 11, 10}), filters({19, 1, 5, 5})}, {to_last});
  t.add("depthwise_asymmetric_misaligned_last", Conv{{2, 2}, {1, 1}, {0, 0}, {1, 1}, 16},
        {last({1, 16, 12, 12}).misaligned(), filters({16, 1, 3, 3}), bias(16)}, {to_last});
  t.add("depthwise_multiplier_last", conv2d(1, 1, {}, 8),
        {last({1, 8, 9, 9}), filters({16, 1, 3, 3}), bias(16)}, {to_last});
  t.add("depthwise_1d_dilated_last", Conv{{1}, {9}, {9}, {9}, 40, relu},
        {last({2, 40, 37}), filters({40, 1, 3}), bias(40), last({2, 40, 37})}, {to_last});
  t.add("depthwise_1d_causal", Conv{{1}, {1}, {3}, {0}, 24, silu},
        {in({2, 24, 37}), filters({24, 1, 4}), bias(24)});
}

void add_blocked_conv_cases(CaseTable& t) {
  const int64_t b = t.block;
  const auto blocked = [b](Shape shape) { return in(std::move(shape)).blocked(b); };
  const Slot to_blocked = out().blocked(b);
  t.add(
      "3x3_residual_blocked", conv2d(1, 1, relu),
      {blocked({2, 2 * b, 13, 11}), filters({3 * b, 2 * b, 3, 3}), bias(3 * b), blocked({2, 3 * b, 13, 11})},
      {to_blocked});
  t.add("1x1_stride_2_blocked", conv2d(2, 0, silu), {blocked({1, 3 * b, 9, 9}), filters({b, 3 * b, 1, 1})},
        {to_blocked});
  t.add("stem_to_blocked", conv2d(2, 3, relu), {in({1, 3, 23, 21}), filters({2 * b, 3, 7, 7}), bias(2 * b)},
        {to_blocked});
  t.add("depthwise_blocked", conv2d(2, 2, Activation{Kind::hard_swish}.epilogue(), 2 * b),
        {blocked({2, 2 * b, 11, 14}), filters({2 * b, 1, 5, 5}), bias(2 * b)}, {to_blocked});
  t.add("dilated_blocked", conv2d(1, 12, relu, 1, 12),
        {blocked({1, b, 14, 9}), filters({b, b, 3, 3}), bias(b)}, {to_blocked});
  t.add("grouped_blocked", conv2d(1, 1, {}, 4), {blocked({1, 2 * b, 6, 7}), filters({2 * b, b / 2, 3, 3})},
        {to_blocked});
  t.add("blocked_to_row_major", conv2d(1, 0),
        {blocked({1, 2 * b, 6, 7}), filters({21, 2 * b, 1, 1}), bias(21)});
}

/// One of q, k and v, as a view of the B,S,3,H,D result of their merged projection.
Slot merged(int64_t batch, int64_t heads, int64_t length, int64_t size) {
  return in({batch, heads, length, size}).strided({length * 3 * heads * size, size, 3 * heads * size, 1});
}

Attention scaled(int64_t size, bool causal = false, bool zero_masked_rows = false) {
  return {1 / std::sqrt(size), causal, zero_masked_rows};
}

/// B,1,1,T, which leaves batch b its first `lengths[b]` keys.
Slot key_padding(int64_t keys, const Shape& lengths, double hidden) {
  const Fill fill = by_index([=](int64_t i) { return i % keys < lengths[i / keys] ? 0 : hidden; });
  return in({std::ssize(lengths), 1, 1, keys}).as(f32).of(fill);
}

}  // namespace

void add_conv_cases(CaseTable& t) {
  const Slot to_last = out().channels_last();
  t.add("3x3", conv2d(1, 1), {in({2, 16, 12, 14}), filters({24, 16, 3, 3})});
  t.add("thin_in_many_patches", conv2d(1, 2, silu),
        {in({2, 3, 70, 601}), filters({7, 3, 5, 5}), bias(7), in({2, 7, 70, 601})});
  t.add("thin_uneven_windows", Conv{{2, 3}, {3, 2}, {4, 0}, {1, 5}, 2, relu},
        {in({2, 4, 31, 45}), filters({6, 2, 3, 4}), bias(6)});
  t.add("thin_long_dilated_line", Conv{{1}, {64}, {128}, {0}}, {in({1, 2, 9001}), filters({1, 2, 3})});
  t.add("thin_volume", Conv{{2, 1, 2}, {1, 2, 1}, {1, 2, 0}, {1, 0, 1}},
        {in({1, 2, 5, 9, 14}), filters({5, 2, 3, 2, 1}), bias(5)});
  t.add("3x3_residual_relu", conv2d(1, 1, relu),
        {in({1, 8, 9, 7}), filters({8, 8, 3, 3}), bias(8), in({1, 8, 9, 7})});
  t.add("3x3_residual_relu_last", conv2d(1, 1, relu),
        {last({2, 64, 13, 11}), filters({32, 64, 3, 3}), bias(32), last({2, 32, 13, 11})}, {to_last});
  t.add("stem_of_4_channels_last", conv2d(2, 3, relu),
        {last({1, 4, 37, 30}), filters({24, 4, 7, 7}), bias(24)}, {to_last});
  t.add("3x3_stride_2_odd_channels_last", conv2d(2, 1, Activation{Kind::leaky_relu, 0.1}.epilogue()),
        {last({1, 13, 15, 16}), filters({21, 13, 3, 3}), bias(21)}, {to_last});
  t.add("1x1_silu_last", conv2d(1, 0, silu), {last({2, 40, 7, 9}), filters({72, 40, 1, 1}), bias(72)},
        {to_last});
  t.add("1x1_residual_no_bias_last", conv2d(1, 0),
        {last({1, 96, 5, 7}), filters({24, 96, 1, 1}), absent(), last({1, 24, 5, 7})}, {to_last});
  t.add("1x1_stride_2_last", conv2d(2, 0, Activation{Kind::clip, -0.5, 1}.epilogue()),
        {last({1, 32, 9, 10}), filters({16, 32, 1, 1}), bias(16)}, {to_last});
  t.add("3x3_mish_last", conv2d(1, 1, mish()),
        {in({2, 32, 9, 11}).channels_last(), filters({40, 32, 3, 3}), bias(40)}, {out().channels_last()});
  t.add("depthwise_elu_last", conv2d(1, 1, elu(), 24),
        {in({2, 24, 9, 11}).channels_last(), filters({24, 1, 3, 3}), bias(24)}, {out().channels_last()});
  t.add("1x1_gelu", conv2d(1, 0, Activation{Kind::gelu}.epilogue()),
        {in({2, 24, 5, 6}), filters({10, 24, 1, 1}), bias(10)});
  t.add("1x1_of_one_pixel", conv2d(1, 0, Activation{Kind::hard_sigmoid, 0.2, 0.4}.epilogue()),
        {in({3, 20, 1, 1}), filters({48, 20, 1, 1}), bias(48)});
  t.add("stem_7x7_last", conv2d(2, 3, relu), {last({1, 3, 30, 27}), filters({32, 3, 7, 7}), bias(32)},
        {to_last});
  t.add("stem_3x3_to_last", conv2d(2, 1, Activation{Kind::hard_swish}.epilogue()),
        {in({2, 3, 17, 20}), filters({16, 3, 3, 3}), bias(16)}, {to_last});
  t.add("patches", conv2d(8, 0), {in({2, 3, 24, 35}), filters({40, 3, 8, 8}), bias(40)});
  t.add("dilated_past_the_input_last", conv2d(1, 12, relu, 1, 12),
        {last({1, 16, 14, 9}), filters({16, 16, 3, 3}), bias(16)}, {to_last});
  t.add("asymmetric_last", Conv{{2, 1}, {1, 2}, {0, 3}, {1, 0}, 1, Activation{Kind::tanh}.epilogue()},
        {last({1, 8, 10, 11}), filters({8, 8, 2, 3}), bias(8)}, {to_last});
  t.add("grouped_last", conv2d(1, 1, Activation{Kind::sigmoid}.epilogue(), 4),
        {last({2, 32, 8, 7}), filters({16, 8, 3, 3}), bias(16)}, {to_last});
  t.add("narrow_groups_of_2_last", conv2d(1, 1, relu, 11),
        {last({2, 22, 5, 13}), filters({22, 2, 3, 3}), bias(22), last({2, 22, 5, 13})}, {to_last});
  t.add("narrow_groups_of_4_last", conv2d(2, 1, silu, 9), {last({1, 36, 7, 21}), filters({36, 4, 3, 3})},
        {to_last});
  t.add("narrow_groups_of_8_last", conv2d(1, 1, {}, 3),
        {last({1, 24, 4, 10}), filters({24, 8, 3, 3}), bias(24)}, {to_last});
  t.add("in_pieces_5x5_last", conv2d(1, 2, relu), {last({1, 16, 9, 11}), filters({18, 16, 5, 5}), bias(18)},
        {to_last});
  t.add("in_pieces_of_a_volume_last", Conv{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 1, relu},
        {last({1, 16, 3, 5, 6}), filters({20, 16, 3, 3, 3}), bias(20)}, {to_last});
  t.add("in_pieces_along_frames_last", Conv{{2, 1, 1}, {1, 1, 1}, {3, 0, 0}, {3, 0, 0}},
        {last({2, 16, 13, 2, 3}), filters({16, 16, 7, 1, 1})}, {to_last});
  t.add("grouped_odd", conv2d(2, 2, {}, 3), {in({1, 9, 11, 8}), filters({15, 3, 5, 5}), bias(15)});
  t.add("1d", Conv{{2}, {1}, {1}, {1}, 1, Activation{Kind::gelu_tanh}.epilogue()},
        {in({2, 16, 51}), filters({24, 16, 3}), bias(24)});
  t.add("3d_last", Conv{{1, 2, 1}, {1, 1, 2}, {1, 1, 2}, {1, 1, 2}, 1, relu},
        {last({1, 8, 5, 7, 6}), filters({8, 8, 3, 3, 3}), bias(8)}, {to_last});
  t.add("1d_dilated_deep_last", Conv{{1}, {12}, {36}, {36}, 1, Activation{Kind::leaky_relu, 0.1}.epilogue()},
        {last({2, 80, 101}), filters({72, 80, 7}), bias(72), last({2, 72, 101})}, {to_last});
  t.add("1d_one_output_last", Conv{{1}, {1}, {3}, {3}, 1, Activation{Kind::tanh}.epilogue()},
        {last({1, 32, 203}), filters({1, 32, 7})}, {to_last});
  t.add("one_column_three_outputs_last", Conv{{1, 1}, {2, 1}, {2, 0}, {2, 0}, 1, relu},
        {last({2, 21, 30, 1}), filters({3, 21, 3, 1}), bias(3), last({2, 3, 30, 1})}, {to_last});
  t.add("misaligned_last", conv2d(1, 1),
        {last({1, 8, 6, 6}).misaligned(), filters({8, 8, 3, 3}), bias(8), last({1, 8, 6, 6}).misaligned()},
        {to_last});
  t.add("of_views", conv2d(1, 1),
        {in({2, 8, 6, 5}).strided({600, 1, -96, 16}), filters({8, 8, 3, 3}), bias(8),
         in({2, 8, 6, 5}).strided({0, 30, 5, 1})},
        {to_last});
  t.add("variable_weights", conv2d(1, 0),
        {in({1, 8, 7, 7}), last({8, 8, 3, 3}).of(normal(0, 0.1)), in({8}).as(f32).strided({2})});
  add_depthwise_cases(t);
  if (t.block != 0) add_blocked_conv_cases(t);
  if (!t.once()) return;
  t.add("f64", conv2d(1, 1, relu),
        {in({1, 3, 6, 5}).as(f64), filters({4, 3, 3, 3}).as(f64), bias(4).as(f64)});
}

void add_mean_cases(CaseTable& t) {
  const Slot to_last = out().channels_last();
  t.add("means_of_small_planes", DepthwiseBlock{conv2d(1, 2, silu, 136), std::nullopt, true}.op(),
        {last({3, 136, 7, 7}), filters({136, 1, 5, 5}), bias(136)}, {to_last});
  t.add("means_of_large_planes", DepthwiseBlock{conv2d(2, 1, silu, 24), std::nullopt, true}.op(),
        {last({2, 24, 131, 127}), filters({24, 1, 3, 3}), bias(24)}, {to_last, out().as(f32)});
  t.add("means_of_residual_odd_channels", DepthwiseBlock{conv2d(1, 3, relu, 19), std::nullopt, true}.op(),
        {last({3, 19, 7, 9}), filters({19, 1, 7, 7}), absent(), last({3, 19, 7, 9})}, {to_last});
}

void add_gap_cases(CaseTable& t) {
  t.add("3x3_between_gaps", conv2d(1, 1, relu),
        {in({2, 32, 13, 11}).within(80), filters({40, 32, 3, 3}), bias(40), last({2, 40, 13, 11})},
        {out().within(104)});
  t.add("1x1_between_gaps", conv2d(1, 0, silu),
        {in({3, 24, 9, 9}).within(64), filters({18, 24, 1, 1}), bias(18)}, {out().within(48)});
  t.add("between_gaps", Pool{Pool::Kind::max, {5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}},
        {in({2, 16, 9, 10}).within(64)}, {out().within(64)});
  t.add("into_gaps", Resize{.sizes = {1, 8, 10, 14}, .scales = {1, 1, 2, 2}}, {last({1, 8, 5, 7})},
        {out().within(24)});
  t.add("into_gaps", Concat{1}, {last({1, 8, 5, 7}), in({1, 3, 5, 7})}, {out().within(24)});
  t.add("between_gaps", Pointwise::apply(Fn::relu, {t.real}), {in({2, 12, 5, 7}).within(16)},
        {out().within(40)});
  t.add("copy_into_odd_gaps", Pointwise::copy(t.real), {in({2, 4, 5, 7})}, {out().within(13).misaligned()});
}

void add_block_cases(CaseTable& t) {
  const Slot to_last = out().channels_last();
  t.add(
      "expands_stride_2_means", DepthwiseBlock{conv2d(2, 1, silu, 96), silu, true}.op(),
      {last({2, 16, 29, 30}), filters({96, 1, 3, 3}), bias(96), absent(), filters({96, 16, 1, 1}), bias(96)},
      {to_last});
  t.add("expands_mish_elu", DepthwiseBlock{conv2d(1, 1, elu(), 48), mish()}.op(),
        {in({2, 8, 7, 9}).channels_last(), filters({48, 1, 3, 3}), bias(48), absent(), filters({48, 8, 1, 1}),
         bias(48)},
        {out().channels_last()});
  t.add("expands_dilated_narrow_last_panel",
        DepthwiseBlock{conv2d(1, 4, Activation{Kind::hard_swish}.epilogue(), 200, 2), relu6}.op(),
        {last({1, 21, 13, 17}), filters({200, 1, 5, 5}), absent(), absent(), filters({200, 21, 1, 1})},
        {to_last});
  t.add("means_of_residual_odd_channels", DepthwiseBlock{conv2d(1, 3, relu, 19), std::nullopt, true}.op(),
        {last({3, 19, 7, 9}), filters({19, 1, 7, 7}), bias(19), last({3, 19, 7, 9})}, {to_last});
  t.add("residual", GatedConv{}.op(),
        {last({3, 72, 5, 7}), filters({24, 72, 1, 1}), bias(24), last({3, 24, 5, 7}), in({3, 72, 1, 1})},
        {to_last});
  t.add("many_pixels", GatedConv{relu}.op(),
        {last({3, 530, 9, 8}), filters({21, 530, 1, 1}), bias(21), absent(), in({3, 530, 1, 1})}, {to_last});
  t.add("deep_odd_channels", GatedConv{silu}.op(),
        {last({1, 601, 13, 15}), filters({83, 601, 1, 1}), absent(), absent(), in({1, 601, 1, 1})},
        {to_last});
}

void add_matmul_cases(CaseTable& t) {
  t.add("linear", MatMul{}, {in({2, 37, 96}), matrix(96, 136), bias(136)});
  t.add("linear_residual", MatMul{}, {in({130, 64}), matrix(64, 48), bias(48), in({130, 48})});
  t.add("many_tiles", MatMul{silu}, {in({2100, 328}), matrix(328, 760), bias(760), in({2100, 760})});
  t.add("linear_mish_residual", MatMul{mish()}, {in({130, 64}), matrix(64, 136), bias(136), in({130, 136})});
  t.add("one_row_elu", MatMul{elu()}, {in({1, 200}), matrix(200, 250), bias(250)});
  t.add("linear_gelu", MatMul{Activation{Kind::gelu}.epilogue()},
        {in({1, 50, 64}), matrix(64, 128), bias(128)});
  t.add("linear_gelu_tanh", MatMul{Activation{Kind::gelu_tanh}.epilogue()},
        {in({16, 32}), matrix(32, 64), bias(64)});
  t.add("odd_residual_relu", MatMul{relu}, {in({19, 45}), matrix(45, 23), bias(23), in({19, 23})});
  t.add("residual_of_one_batch", MatMul{silu},
        {in({3, 10, 24}), matrix(24, 16), absent(), in({10, 16}).constant()});
  t.add("residual_of_one_column", MatMul{Activation{Kind::tanh}.epilogue()},
        {in({12, 16}), matrix(16, 8), bias(8), in({12, 1})});
  t.add("one_row", MatMul{Activation{Kind::sigmoid}.epilogue()}, {in({1, 200}), matrix(200, 250), bias(250)});
  t.add("one_column", MatMul{Activation{Kind::leaky_relu, 0.2}.epilogue()},
        {in({33, 40}), matrix(40, 1), bias(1)});
  t.add("deep", MatMul{Activation{Kind::clip, -1, 0.5}.epilogue()},
        {in({8, 3080}), matrix(3080, 24), bias(24)});
  t.add("first_tokens", MatMul{Activation{Kind::hard_swish}.epilogue()},
        {in({4, 32}).strided({320, 1}), matrix(32, 16), bias(16)});
  t.add("transposed_a", MatMul{Activation{Kind::hard_sigmoid, 0.3, 0.6}.epilogue()},
        {in({24, 16}).nested({1, 0}), matrix(16, 40)});
  const Fill small = normal(0, 0.2);
  t.add("batched_transposed_b", MatMul{},
        {in({2, 3, 17, 32}), in({2, 3, 32, 21}).nested({0, 1, 3, 2}).of(small)});
  t.add("one_row_by_transposed_b", MatMul{silu},
        {in({3, 1, 40}), in({3, 40, 75}).nested({0, 2, 1}).of(small), bias(75), in({3, 1, 75})});
  t.add(
      "deep_both_transposed", MatMul{relu},
      {in({2, 30, 600}).nested({0, 2, 1}), in({2, 600, 70}).nested({0, 2, 1}).of(normal(0, 0.04)), bias(70)});
  t.add("batched_epilogue", MatMul{relu},
        {in({3, 16, 24}), in({3, 24, 8}).of(small), bias(8), in({3, 16, 8})});
  t.add("batches_broadcast", MatMul{}, {in({2, 1, 5, 9}), weights({3, 9, 7}, 9)});
  t.add("rows_by_one_column", MatMul{relu}, {in({3, 21, 70}), matrix(70, 1), bias(1)});
  t.add("columns_by_one_column", MatMul{relu}, {in({3, 37, 70}).nested({0, 2, 1}), in({70, 1}).of(small)});
  t.add("constant_a", MatMul{}, {matrix(24, 16), in({3, 16, 40})});
  t.add("of_heads", MatMul{}, {in({2, 3, 10, 10}), merged(2, 3, 10, 16).of(small)},
        {out().nested({0, 2, 1, 3})});
  t.add(
      "misaligned", MatMul{},
      {in({16, 32}).misaligned(), in({32, 16}).misaligned().of(small), absent(), in({16, 16}).misaligned()});
  t.add("of_views", MatMul{}, {in({7, 12}).strided({-30, 2}), in({12, 9}).strided({1, 0})},
        {out().nested({1, 0})});
  if (!t.once()) return;
  t.add("no_depth", MatMul{}, {in({3, 0}), in({0, 5}), bias(5)});
  t.add("f64", MatMul{}, {in({5, 33}).as(f64), matrix(33, 7).as(f64), bias(7).as(f64)});
  t.add("f64_of_many_blocks", MatMul{relu},
        {in({2, 211, 300}).as(f64), matrix(300, 77).as(f64), bias(77).as(f64), in({211, 77}).as(f64)});
  t.add("f64_of_one_row", MatMul{}, {in({1, 130}).as(f64), matrix(130, 104).as(f64)});
  t.add("f64_of_views", MatMul{},
        {in({2, 1, 7, 12}).as(f64).nested({0, 1, 3, 2}), in({3, 12, 40}).as(f64).nested({0, 2, 1})},
        {out().nested({0, 2, 1, 3})});
  t.add("i32", MatMul{relu}, {in({2, 5, 19}).as(i32), in({19, 6}).as(i32).constant(), bias(6).as(i32)});
  const Fill past_double = whole_numbers(-(1LL << 29), 1LL << 29);
  t.add("i64", MatMul{}, {in({4, 7}).as(i64).of(past_double), in({7, 3}).as(i64).of(past_double)});
}

void add_attention_cases(CaseTable& t) {
  const Slot to_tokens = out().nested({0, 2, 1, 3});
  const auto self = [&](const char* name, const Attention& op, const Slot& qkv, const Slot& mask = absent()) {
    t.add(name, op, mask.shape ? std::vector{qkv, qkv, qkv, mask} : std::vector{qkv, qkv, qkv}, {to_tokens});
  };
  self("size_64_length_197", scaled(64), merged(1, 2, 197, 64));
  self("size_32_key_padding", scaled(32), merged(3, 2, 128, 32), key_padding(128, {128, 71, 1}, -FLT_MAX));
  self("size_64_causal", scaled(64, true), merged(2, 2, 77, 64));
  self("size_80_causal_key_padding", scaled(80, true), merged(2, 1, 50, 80),
       key_padding(50, {33, 50}, -10000));
  self("size_128_bias", scaled(128), merged(2, 2, 40, 128), in({1, 2, 40, 40}).as(f32).constant());
  self("size_13", scaled(13), merged(2, 3, 9, 13).misaligned());
  // Scores three times the usual size, and so three times the error in their exponentials.
  self("sharp", Attention{0.5}, merged(1, 1, 130, 32));
  t.cases.back().conditioning = 3;
  self("batch_masked_finite", scaled(64), merged(2, 2, 24, 64), key_padding(24, {0, 17}, -FLT_MAX));

  // Every fifth row is hidden throughout, and the one after it for longer than any tile of keys.
  const auto hide_rows = [](double hidden) {
    const auto value = [=](int64_t i) {
      return i / 150 % 5 == 0 || (i / 150 % 5 == 1 && i % 150 < 140) ? hidden : 0;
    };
    return in({1, 1, 20, 150}).as(f32).of(by_index(value));
  };
  const Slot queries = in({1, 2, 20, 32}), keys = in({1, 2, 150, 32});
  t.add("rows_masked_finite", scaled(32), {queries, keys, keys, hide_rows(-FLT_MAX)});
  t.add("rows_masked_to_zero", scaled(32, false, true), {queries, keys, keys, hide_rows(-INFINITY)});
  // The hidden keys are a cache that was never written.
  const auto unwritten = [](int64_t i) {
    const double junk[] = {NAN, INFINITY, 1e30, -INFINITY};
    return i / 32 % 150 < 90 ? std::sin(static_cast<double>(i * i % 1009)) : junk[i / 32 % 4];
  };
  Attention selecting = scaled(32);
  selecting.selects = true;
  for (const int64_t count : {1, 20}) {
    t.add("selects_for_" + std::to_string(count), selecting,
          {in({1, 2, count, 32}), keys.of(by_index(unwritten)), keys,
           key_padding(150, {90}, Attention::replacing)});
  }
  t.add("causal_more_keys", scaled(32, true), {queries, keys, keys});
  t.add("one_query_wider_values", scaled(32), {in({2, 2, 1, 32}), in({2, 2, 300, 32}), in({2, 2, 300, 48})});
  const Slot shared = in({2, 4, 33, 16}).strided({528, 0, 16, 1});
  t.add("shared_keys_mask_of_rank_2", scaled(16), {in({2, 4, 18, 16}), shared, shared, in({18, 33}).as(f32)});
  t.add("of_views", scaled(8),
        {in({1, 2, 6, 8}).strided({0, 100, -16, 2}), in({1, 2, 7, 8}).nested({0, 1, 3, 2}),
         in({1, 2, 7, 5}).constant(), in({1, 2, 6, 7}).as(f32).strided({0, 0, 1, 6})},
        {out().nested({0, 1, 3, 2})});
  if (!t.once()) return;
  const Slot wide = in({1, 2, 5, 8}).as(f64);
  t.add("f64", scaled(8, true), {wide, wide, wide});
}

}  // namespace ridgeline::testing
