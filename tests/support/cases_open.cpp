// Layers whose sizes change from call to call.

#include <cmath>

#include "ops/activation.h"
#include "ops/fusions/depthwise_block.h"
#include "ops/fusions/fused_norm.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using enum DType;

Slot weights(const Shape& shape, int64_t depth) {
  return in(shape).of(normal(0, 1 / std::sqrt(depth))).constant();
}
Slot vector_of(int64_t size) { return in({size}).as(f32).constant(); }
Slot last(const Shape& shape) { return in(shape).channels_last(); }
Slot indices(const Shape& shape, int64_t size) { return in(shape).as(i64).of(whole_numbers(0, size - 1)); }

void add_encoder_layers(CaseTable& t, int64_t b, int64_t s) {
  const Slot tokens = in({b, s, 96});
  const Pointwise add = Pointwise::apply(Fn::add, {t.real, t.real});
  t.add("embedding", Gather{0}, {in({50, 96}).constant(), indices({b, s}, 50)});
  t.add("positions", add, {tokens, in({s, 96})});
  t.add("mask", Pointwise::cast(i64, f32), {indices({b, 1, 1, s}, 2)});
  t.add("by_token", add, {tokens, in({b, s, 1})});
  t.add("from_time_first", Pointwise::copy(t.real), {tokens.nested({1, 0, 2})});
  t.add("layer", FusedNorm{{Norm::Kind::layer, 2, 1e-5}, true}.op(),
        {tokens, vector_of(96), vector_of(96), tokens});
  t.add("linear", MatMul{Activation{Activation::Kind::gelu}.epilogue()},
        {tokens, weights({96, 136}, 96), vector_of(136)});
  t.add("linear_residual", MatMul{}, {in({b, s, 640}), weights({640, 96}, 640), vector_of(96), tokens});
  t.add("first_token", MatMul{}, {in({b, 96}).strided({s * 96, 1}), weights({96, 10}, 96)});
  const Slot heads = in({b, 3, s, 32}).strided({s * 288, 32, 288, 1});
  t.add("padded", Attention{0.2}, {heads, heads, heads, in({b, 1, 1, s}).as(f32)},
        {out().nested({0, 2, 1, 3})});
  t.add("scores", MatMul{}, {in({b, 3, s, 32}), in({b, 3, 32, s}).nested({0, 1, 3, 2}).of(normal(0, 0.2))});
  t.add("scores", Softmax{3}, {in({b, 3, s, s})});
  t.add("over_tokens", Reduce{Reduce::Kind::mean, {1}}, {tokens});
  t.add("of_mask", Reduce{Reduce::Kind::sum, {1}}, {in({b, s}).of(uniform(0, 1))});
  t.add("lstm", Recurrent{Recurrent::Kind::lstm}, {in({s, b, 1, 96}), weights({1, 96, 24}, 50)});
}

/// The cache has `past` tokens.
void add_decoder_layers(CaseTable& t, int64_t b, int64_t past) {
  const int64_t all = past + 1;
  const Slot query = in({b, 2, 1, 64}), keys = in({b, 2, all, 64});
  t.add("cache", Concat{2}, {in({b, 2, past, 64}), query}).exact = true;
  t.add("mask", Concat{1}, {in({b, past}), in({b, 1})}).exact = true;
  t.add("step", Attention{0.125}, {query, keys, keys, in({b, 1, 1, all}).as(f32)});
  const Slot within_room = keys.strided({2 * 64 * 1024, 64 * 1024, 64, 1});
  t.add("step_in_place", Attention{0.125},
        {query, within_room, within_room, in({b, 2, 1, all}).as(f32).strided({1, 0, 0, 0})});
  t.add("prompt", Attention{0.125, true}, {keys, keys, keys, in({all, all}).as(f32)});
  t.add("cache", Scatter{2}, {keys, indices({b, 2, 1, 64}, all).strided({1, 0, 0, 0}), query}).exact = true;
  t.add("positions", CumSum{1}, {indices({b, all}, 2)});
  t.add("positions", Iota{past, all}, {});
}

void add_image_layers(CaseTable& t, int64_t b, int64_t side) {
  const Shape shape{b, 32, side, side + 2};
  const Slot image = last(shape), to_last = out().channels_last();
  const auto conv = [](int64_t groups) { return Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, groups}; };
  t.add("to_last", Pointwise::copy(t.real), {in(shape)}, {to_last});
  t.add("to_planes", Pointwise::copy(t.real), {image});
  t.add("3x3", conv(1), {image, weights({40, 32, 3, 3}, 288), vector_of(40)}, {to_last});
  t.add("of_planes", conv(1), {in(shape), weights({8, 32, 3, 3}, 288)});
  t.add("depthwise", conv(32), {image, weights({32, 1, 3, 3}, 9), vector_of(32), image}, {to_last});
  t.add("means", DepthwiseBlock{conv(32), std::nullopt, true}.op(), {image, weights({32, 1, 3, 3}, 9)},
        {to_last});
  t.add("average", Pool{Pool::Kind::average, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, {image}, {to_last});
  t.add("channels", Concat{1}, {image, image}, {to_last}).exact = true;
  t.add("to_a_multiple", Pad{Pad::Mode::reflect, {0, 0, side % 2, 0}, {0, 0, side / 2, side % 3}}, {image},
        {to_last});
  t.add("twice", Resize{.sizes = {b, 32, 2 * side, 2 * side + 4}, .scales = {1, 1, 2, 2}}, {image},
        {to_last});
  const auto to_seven = [](int64_t size) { return 7.0 / static_cast<double>(size); };
  t.add("to_one_size",
        Resize{.mode = Resize::Mode::linear,
               .sizes = {b, 32, 7, 7},
               .scales = {1, 1, to_seven(side), to_seven(side + 2)}},
        {image}, {to_last});
  t.add("instance", Norm{Norm::Kind::layer, 2, 1e-3}, {in(shape)});
  t.add("of_pixels", GroupNorm{8, 1e-3}, {image, in({b, 32}), absent(), image}, {to_last});
  t.add("of_planes", GroupNorm{8, 1e-3}, {in(shape), in({1, 32}).constant()});
}

void add_detector_layers(CaseTable& t, int64_t b, int64_t boxes) {
  t.add("scores", Top{1, (boxes + 1) / 2}, {in({b, boxes})});
  if (!t.once()) return;
  t.add("found", NonZero{}, {in({b, boxes}).as(boolean)});
  t.add("boxes", Suppress{true, boxes},
        {in({b, boxes, 4}).of(uniform(0, 1)), in({b, 2, boxes}), in({}).as(i64).of(integers({50})),
         in({}).of(reals({0.3})), in({}).of(reals({0}))});
}

std::vector<KernelCase> layers_at(Precision precision, int64_t batch, int64_t length) {
  CaseTable t(precision, 0);
  add_encoder_layers(t, batch, length);
  add_decoder_layers(t, batch, 3 * (length - 1));
  add_image_layers(t, batch, (length + 3) / 4);
  add_detector_layers(t, batch, length * length);
  return std::move(t.cases);
}

void mark_differences(Operand& operand, const Operand& one, const Operand& other) {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    operand.open |= one.shape[axis] != other.shape[axis] ? 1U << axis : 0;
    operand.open_strides |= one.layout.strides[axis] != other.layout.strides[axis] ? 1U << axis : 0;
  }
}

/// Opens all but the `fixed` innermost dimensions, and the strides that those do not decide.
void open_outside(Operand& operand, size_t fixed) {
  const Shape order = dimension_order(operand.shape, operand.layout);
  for (size_t i = 0; i + fixed < order.size() && !operand.constant; ++i) {
    operand.open |= 1U << order[i];
    if (i + fixed + 1 < order.size()) operand.open_strides |= 1U << order[i];
  }
}

}  // namespace

std::vector<KernelCase> open_cases(Precision precision, int64_t batch, int64_t length) {
  std::vector<KernelCase> rows = layers_at(precision, batch, length);
  const std::vector<KernelCase> ones = layers_at(precision, 2, 9), others = layers_at(precision, 3, 30);
  for (size_t row = 0; row < rows.size(); ++row) {
    Problem& problem = rows[row].problem;
    const Problem &one = ones[row].problem, &other = others[row].problem;
    for (size_t i = 0; i < problem.inputs.size(); ++i) {
      if (problem.inputs[i]) mark_differences(*problem.inputs[i], *one.inputs[i], *other.inputs[i]);
    }
    for (size_t i = 0; i < problem.outputs.size(); ++i)
      mark_differences(problem.outputs[i], one.outputs[i], other.outputs[i]);
  }
  CaseTable fused(precision, 0);
  if (precision != Precision::tf32) add_open_fusion_cases(fused, batch, length);
  std::ranges::move(fused.cases, std::back_inserter(rows));
  for (KernelCase& row : rows) {
    row.name = "open_" + std::to_string(batch) + "x" + std::to_string(length) + "_" + row.name;
    row.open = true;
  }
  return rows;
}

KernelCase opened(KernelCase row) {
  const size_t fixed = is_matrix_op(row.problem.op) ? 1 : 0;
  for (std::optional<Operand>& input : row.problem.inputs) {
    if (input) open_outside(*input, fixed);
  }
  for (Operand& output : row.problem.outputs) open_outside(output, fixed);
  row.name = "opened_" + row.name;
  row.open = true;
  return row;
}

}  // namespace ridgeline::testing
