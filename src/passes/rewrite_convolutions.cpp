#include "passes/rewrite_convolutions.h"

#include <algorithm>

#include <numeric>
#include "base/strides.h"
#include "passes/fuse_stems.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// With fewer input channels than this, a convolution is a stem.
constexpr int64_t stem_channels = 8;
/// Past this many channels, the zeros in a merged group cost more than its alignment gains.
constexpr int64_t widest_merged_group = 256;

Sizes spatial(const Sizes& shape) { return {shape.begin() + 2, shape.end()}; }

ValueId trim_taps(Rewriter& graph, const Node& node, Conv conv) {
  std::vector<ValueId> inputs = node.inputs;
  ValueId& w = inputs[Conv::w];
  const Shape image = spatial(graph.shape(inputs[Conv::x]));
  const Shape output = spatial(graph.shape(node.outputs[0]));
  for (int64_t i = 0; i < std::ssize(image); ++i) {
    const int64_t step = conv.dilations[i];
    const int64_t taps = graph.shape(w)[i + 2];
    // Tap t reads from t * step - pad up to `travel` further.
    const int64_t travel = (output[i] - 1) * conv.strides[i];
    const int64_t first = std::min(ceil_div(std::max<int64_t>(conv.pads_begin[i] - travel, 0), step),
                                   conv.pads_begin[i] / step);
    const int64_t end = std::max(std::min(taps, ceil_div(image[i] + conv.pads_begin[i], step)),
                                 taps - conv.pads_end[i] / step);
    if (first >= end || end - first == taps) continue;
    w = graph.slice(w, i + 2, first, end - first, node.sources);
    conv.pads_begin[i] -= first * step;
    conv.pads_end[i] -= (taps - end) * step;
    if (end - first == 1) conv.dilations[i] = 1;
  }
  return inputs == node.inputs ? no_value : graph.emit(std::move(conv), inputs, node.sources);
}

/// N,C,H,W as N,C,H/h,h,W/w,w, for blocks of h by w.
ValueId split_into_blocks(Rewriter& graph, ValueId id, const Shape& block, const Sources& sources) {
  const Sizes shape = graph.shape(id);
  Sizes split{shape[0], shape[1]};
  for (size_t i = 0; i < block.size(); ++i) split.insert(split.end(), {shape[i + 2] / block[i], block[i]});
  return graph.reshape(id, split, sources);
}

/// In the result of `split_into_blocks`, the dimensions that count blocks (first = 2) or run within one (3).
Shape every_other(int64_t first, size_t count) {
  Shape axes = identity_order(count);
  for (int64_t& axis : axes) axis = first + 2 * axis;
  return axes;
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape whole;
  for (const Shape& part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

bool runs_as_matmul(const Rewriter& graph, const Node& node, const Conv& conv, const Target& target) {
  const Sizes x = graph.shape(node.inputs[Conv::x]);
  const Sizes kernel = spatial(graph.shape(node.inputs[Conv::w]));
  if (conv.groups != 1 || kernel != conv.strides || !all_are(conv.dilations, 1) ||
      !all_are(conv.pads_begin, 0) || !all_are(conv.pads_end, 0)) {
    return false;
  }
  if (all_are(kernel, 1)) return target.get(knobs::conv_1x1, node) == "matmul" && !all_are(spatial(x), 1);
  const std::string_view choice = target.get(knobs::patch_conv, node);
  return choice == "matmul" || (choice == "auto" && x[1] < stem_channels);
}

ValueId as_matmul(Rewriter& graph, const Node& node, const Conv& conv) {
  const Sources& sources = node.sources;
  ValueId x = node.inputs[Conv::x];
  ValueId w = node.inputs[Conv::w];
  const Sizes output = graph.shape(node.outputs[0]);
  const Shape last = channels_last_order(output.size());
  const size_t count = conv.strides.size();
  for (int64_t i = 0; i < std::ssize(conv.strides); ++i) {
    x = graph.slice(x, i + 2, 0, output[i + 2] * conv.strides[i], sources);
  }
  // A patch keeps the order of the memory that it is likely to be copied from: an image's, or a layer's.
  const bool is_image = graph.shape(x)[1] < stem_channels;
  const Shape patch = is_image ? joined({{1}, every_other(3, count)}) : joined({every_other(3, count), {1}});
  if (!is_image) w = graph.transpose(w, last, sources);
  const int64_t depth = graph.count(w) / output[1];
  Sizes rows = permuted(output, last);
  rows.back() = depth;

  x = graph.transpose(split_into_blocks(graph, x, conv.strides, sources),
                      joined({{0}, every_other(2, count), patch}), sources);
  w = graph.transpose(graph.reshape(w, {output[1], depth}, sources), {1, 0}, sources);
  ValueId residual = node.input(Conv::residual);
  if (residual != no_value) residual = graph.transpose(residual, last, sources);
  const ValueId product = graph.emit(
      MatMul{conv.epilogue}, {graph.reshape(x, rows, sources), w, node.input(Conv::bias), residual}, sources);
  return graph.transpose(product, inverse_order(last), sources);
}

/// Appends zeros to dimension `axis`, up to `channels`.
ValueId pad_channels(Rewriter& graph, ValueId id, int64_t channels, const Sources& sources, size_t axis = 1) {
  Pad pad{.begin = Shape(graph.rank(id), 0), .end = Shape(graph.rank(id), 0)};
  pad.end[axis] = channels - graph.shape(id)[axis];
  return pad.end[axis] == 0 ? id : graph.emit(std::move(pad), {id}, sources);
}

/// Makes the pixels of each stride-sized block channels, padded to a multiple of 8 in all.
ValueId blocks_to_channels(Rewriter& graph, ValueId id, const Shape& block, const Sources& sources) {
  Sizes shape = graph.shape(id);
  int64_t channels = shape[1];
  while (channels * element_count(block) % 8 != 0) ++channels;
  shape[1] = channels * element_count(block);
  for (size_t i = 0; i < block.size(); ++i) shape[i + 2] /= block[i];
  id = graph.transpose(split_into_blocks(graph, id, block, sources),
                       joined({{0}, every_other(3, block.size()), {1}, every_other(2, block.size())}),
                       sources);
  return graph.reshape(pad_channels(graph, id, channels, sources, 1 + block.size()), shape, sources);
}

/// The same convolution with stride 1 over blocks, or `no_value` if they do not tile the image.
ValueId space_to_depth(Rewriter& graph, const Node& node, const Conv& conv) {
  std::vector<ValueId> inputs = node.inputs;
  const Shape image = spatial(graph.shape(inputs[Conv::x]));
  const Shape kernel = spatial(graph.shape(inputs[Conv::w]));
  const Shape output = spatial(graph.shape(node.outputs[0]));
  if (all_are(conv.strides, 1) || !all_are(conv.dilations, 1)) return no_value;
  Conv dense = conv;
  // Zero taps around the kernel make it start and end on a block's edge.
  Pad whole_blocks{.begin = Shape(image.size() + 2, 0), .end = Shape(image.size() + 2, 0)};
  for (size_t i = 0; i < image.size(); ++i) {
    const int64_t stride = conv.strides[i];
    const int64_t before = round_up(conv.pads_begin[i], stride) - conv.pads_begin[i];
    const int64_t taps = ceil_div(before + kernel[i], stride);
    whole_blocks.begin[i + 2] = before;
    whole_blocks.end[i + 2] = taps * stride - before - kernel[i];
    dense.strides[i] = 1;
    dense.pads_begin[i] = ceil_div(conv.pads_begin[i], stride);
    dense.pads_end[i] = output[i] + taps - 1 - image[i] / stride - dense.pads_begin[i];
    if (image[i] % stride != 0 || dense.pads_end[i] < 0) return no_value;
  }
  inputs[Conv::w] = graph.emit(std::move(whole_blocks), {inputs[Conv::w]}, node.sources);
  for (const size_t i : {Conv::x, Conv::w})
    inputs[i] = blocks_to_channels(graph, inputs[i], conv.strides, node.sources);
  return graph.emit(std::move(dense), inputs, node.sources);
}

/// A patch of the image pays off for a window that is still several pixels across once its stride is folded.
std::string_view usual_stem(const Rewriter& graph, const Node& node, const Conv& conv, const Target& target) {
  if (!target.can.folds_stems || !graph.is_constant(node.inputs[Conv::w]) ||
      is_8_bit(target.asked_precision(node.sources).precision) ||
      becomes_fused_stem(node, graph.shape(node.inputs[Conv::w]), target)) {
    return "pad4";
  }
  const int64_t taps = element_count(spatial(graph.shape(node.inputs[Conv::w]))),
                block = element_count(conv.strides);
  if (block == 1) return taps > 16 && conv.strides.size() > 1 ? "pad8" : "pad4";
  return block <= 8 && taps > 2 * block && conv.strides.size() > 1 ? "space_to_depth" : "pad4";
}

ValueId widen_stem(Rewriter& graph, const Node& node, const Conv& conv, const Target& target) {
  const ValueId x = node.inputs[Conv::x];
  const int64_t channels = graph.shape(x)[1];
  std::string_view choice = target.get(knobs::stem, node);
  if (choice == "auto") choice = usual_stem(graph, node, conv, target);
  if (!target.can.widens_stems || choice == "plain" || conv.groups != 1 || channels >= stem_channels ||
      all_are(spatial(graph.shape(x)), 1) || !graph.is_constant(node.inputs[Conv::w]) ||
      !(is_16_bit(target.precision(node.sources, graph.type(x))) ||
        is_8_bit(target.asked_precision(node.sources).precision)) ||
      target.get(knobs::conv_layout, node) == "row_major") {
    return no_value;
  }
  if (choice == "space_to_depth" && spatial(graph.shape(x)).is_fixed()) {
    if (const ValueId folded = space_to_depth(graph, node, conv); folded != no_value) return folded;
  }
  std::vector<ValueId> inputs = node.inputs;
  const int64_t padded = round_up(channels, choice == "pad8" ? 8 : 4);
  for (const size_t i : {Conv::x, Conv::w}) inputs[i] = pad_channels(graph, inputs[i], padded, node.sources);
  return padded == channels ? no_value : graph.emit(conv, inputs, node.sources);
}

/// How many groups make the narrowest one that suits the tensor cores, or else the widest that is aligned.
int64_t groups_to_merge(int64_t groups, int64_t inputs, int64_t outputs, const Abilities& can) {
  int64_t merged = 1;
  for (int64_t count = 1; count <= groups && count * inputs <= widest_merged_group; ++count) {
    if (groups % count != 0 || count * std::gcd(inputs, outputs) % can.channel_multiple != 0) continue;
    merged = count;
    if (4 * count * inputs >= 3 * can.group_channels) break;
  }
  return merged;
}

ValueId merge_groups(Rewriter& graph, const Node& node, Conv conv, const Target& target) {
  std::vector<ValueId> inputs = node.inputs;
  ValueId& w = inputs[Conv::w];
  if (!graph.is_constant(w) || target.can.group_channels == 1 || !target.on(knobs::merge_groups, node) ||
      !is_16_bit(target.precision(node.sources, graph.type(w))) ||
      target.get(knobs::conv_layout, node) == "row_major") {
    return no_value;
  }
  Shape shape = graph.shape(w);
  const int64_t channels = shape[1], outputs = shape[0] / conv.groups, taps = element_count(spatial(shape));
  const int64_t count = channels <= 1 ? 1 : groups_to_merge(conv.groups, channels, outputs, target.can);
  if (count == 1) return no_value;
  Shape own(count * count);
  for (int64_t i = 0; i < count; ++i) own[i * count + i] = 1;
  const ValueId diagonal =
      graph.add_constant(Constant(Tensor::of_integers(DType::boolean, {count, 1, count, 1}, own)));
  conv.groups /= count;
  shape[1] *= count;
  w = graph.reshape(w, {conv.groups, count, outputs, 1, channels * taps}, node.sources);
  w = graph.emit(Fn::select, {diagonal, w, graph.add_scalar(0, graph.type(w))}, node.sources);
  w = graph.reshape(w, shape, node.sources);
  return graph.emit(std::move(conv), inputs, node.sources);
}

/// A CPU's vectors run along a group's outputs, or along the channels of a depthwise convolution. So one
/// whose channels each have a few outputs is made depthwise, by repeating them.
ValueId repeat_channels(Rewriter& graph, const Node& node, Conv conv, const Target& target) {
  constexpr int64_t most_repeats = 4, least_channels = 16;
  std::vector<ValueId> inputs = node.inputs;
  if (!graph.is_constant(inputs[Conv::w]) || is_8_bit(target.asked_precision(node.sources).precision))
    return no_value;
  const Shape weights = graph.shape(inputs[Conv::w]);
  const int64_t repeats = weights[0] / std::exchange(conv.groups, weights[0]);
  if (repeats < 2 || repeats > most_repeats || weights[1] != 1 || weights[0] < least_channels)
    return no_value;
  ValueId& x = inputs[Conv::x];
  Sizes shape = graph.shape(x);
  shape.insert(shape.begin() + 2, 1);
  x = graph.reshape(x, shape, node.sources);
  shape[2] = repeats;
  x = graph.expand(x, shape, node.sources);
  shape.erase(shape.begin() + 2);
  shape[1] = weights[0];
  x = graph.reshape(x, shape, node.sources);
  return graph.emit(std::move(conv), inputs, node.sources);
}

}  // namespace

void rewrite_convolutions(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* conv = std::get_if<Conv>(&node.op);
    if (!conv || !rewriter.is_constant(node.inputs[Conv::w]) || !target.on(knobs::trim_taps, node) ||
        !spatial(rewriter.shape(node.inputs[Conv::x])).is_fixed())
      return no_value;
    return trim_taps(rewriter, node, *conv);
  });
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* conv = std::get_if<Conv>(&node.op);
    if (!conv || rewriter.count(node.inputs[Conv::x]) == 0) return no_value;
    if (conv->groups > 1)
      return (target.can.fuses("expansion") ? repeat_channels : merge_groups)(rewriter, node, *conv, target);
    return runs_as_matmul(rewriter, node, *conv, target) ? as_matmul(rewriter, node, *conv)
                                                         : widen_stem(rewriter, node, *conv, target);
  });
}

}  // namespace ridgeline::passes
