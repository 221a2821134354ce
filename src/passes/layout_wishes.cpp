#include "passes/layout_wishes.h"

#include <algorithm>
#include <ranges>

#include "base/strides.h"

namespace ridgeline::passes {
namespace {

int64_t pixels_of(const Sizes& shape) { return element_count(Sizes{shape.begin() + 2, shape.end()}).most(); }

/// Whether its pixels fill vectors better than its channels do. Such a kernel copies all that its windows
/// span.
bool is_thin(const Graph& graph, const Node& node, const Target& target) {
  constexpr int64_t least_plane = 64, most_stride = 4, most_dilation = 32;
  const auto& conv = std::get<Conv>(node.op);
  const Sizes &x = graph[node.inputs[Conv::x]].shape, &y = graph[node.outputs[0]].shape;
  return node.precision == Precision::fp32 && pixels_of(y) >= least_plane &&
         std::max(x[1].most(), y[1].most() / conv.groups) < target.can.thin_channels &&
         std::ranges::max(conv.strides) <= most_stride &&
         (conv.dilations.size() == 1 || std::ranges::max(conv.dilations) <= most_dilation);
}

/// What `node` wishes of input `index`, given the wish for its own output.
std::optional<Wish> wish_of(const Graph& graph, const Node& node, size_t index,
                            const std::optional<Wish>& output, const Target& target) {
  const Sizes& shape = graph[node.inputs[index]].shape;
  const Sizes& output_shape = graph[node.outputs[0]].shape;
  Wish row_major{Arrangement::row_major(shape.size()), true};
  const LayoutRule rule = layout_rule(node.op);
  switch (rule.form) {
    case LayoutRule::Form::view: return wish_through_view(graph, node, output);
    case LayoutRule::Form::matrices:
    case LayoutRule::Form::heads:
    case LayoutRule::Form::row_major: return row_major;
    case LayoutRule::Form::images: {
      if (index != Conv::x && index != Conv::residual) return row_major;
      const ConvArrangements conv = conv_arrangements(graph, node, target);
      return Wish{index == Conv::x ? conv.x : conv.output, true};
    }
    case LayoutRule::Form::along_axis: {
      Shape order = output.value_or(row_major).arrangement.order;
      std::erase(order, rule.axis);
      order.push_back(rule.axis);
      return Wish{{order}, true};
    }
    // It keeps its input's order, so only its producer can grant the wish.
    case LayoutRule::Form::dense:
      return shape.size() == output_shape.size() && pixels_of(output_shape) > 1 ? output : std::nullopt;
    case LayoutRule::Form::strided:
    case LayoutRule::Form::to_row_major: break;
  }
  const bool follows = rule.follows == LayoutRule::Follows::all ||
                       (rule.follows == LayoutRule::Follows::those_of_its_shape && shape == output_shape);
  return follows && output ? std::optional(Wish{output->arrangement}) : std::nullopt;
}

}  // namespace

Arrangement Arrangement::row_major(size_t rank) { return {identity_order(rank)}; }

Arrangement Arrangement::of(const Value& value) {
  const size_t rank = value.shape.size();
  if (value.layout.block != 0) return {channels_last_order(rank), value.layout.block};
  if (is_row_major(value.shape, value.layout)) return row_major(rank);
  if (is_channels_last(value.shape, value.layout)) return {channels_last_order(rank)};
  return {dimension_order(value.shape, value.layout)};
}

BasicLayout<Sizes> Arrangement::layout(const Sizes& shape) const {
  // Blocks of a lone pixel are its channels in order, which every kernel takes.
  const bool blocked = block != 0 && shape[1] % block == 0 && pixels_of(shape) > 1;
  return blocked ? BasicLayout<Sizes>::blocked(shape, block)
                 : BasicLayout<Sizes>{strides_in_order(shape, order)};
}

std::optional<Wish> wish_through_view(const Graph& graph, const Node& view,
                                      const std::optional<Wish>& output) {
  const Sizes& from = graph[view.inputs[0]].shape;
  const Sizes& to = graph[view.outputs[0]].shape;
  if (std::holds_alternative<Reshape>(view.op)) {
    const auto strides =
        output ? reshaped_strides(to, strides_in_order(to, output->arrangement.order), from) : std::nullopt;
    if (!strides) return Wish{Arrangement::row_major(from.size())};
    return Wish{{dimension_order(from, {*strides})}, output->firm};
  }
  if (!output || from.size() != to.size()) return std::nullopt;
  if (const auto* transpose = std::get_if<Transpose>(&view.op)) {
    return Wish{{permuted(transpose->order, output->arrangement.order)}, output->firm};
  }
  return Wish{output->arrangement.unblocked()};
}

ConvArrangements conv_arrangements(const Graph& graph, const Node& conv, const Target& target) {
  const Sizes& x = graph[conv.inputs[Conv::x]].shape;
  const Sizes& y = graph[conv.outputs[0]].shape;
  // Integer dot products take several channels at a time, so those must be adjacent.
  const std::string_view choice =
      is_8_bit(conv.precision) ? "channels_last" : target.get(knobs::conv_layout, conv);
  const bool unpacked = target.can.packs_filters && !graph[conv.inputs[Conv::w]].constant;
  const bool thin = choice == "auto" && is_thin(graph, conv, target);
  if (choice == "row_major" || unpacked || thin)
    return {Arrangement::row_major(x.size()), Arrangement::row_major(x.size())};
  const Arrangement channels_last{channels_last_order(x.size())};
  const int64_t block = target.device.channel_block;
  if (choice == "blocked" && block != 0 && y[1] % block == 0 && pixels_of(x) > 1 && pixels_of(y) > 1) {
    const Arrangement blocked{channels_last.order, block};
    const int64_t groups = std::get<Conv>(conv.op).groups;
    const bool depthwise = groups == x[1] && groups == y[1];
    if (depthwise || (x[1] / groups % block == 0 && y[1] / groups % block == 0)) return {blocked, blocked};
    if (groups == 1 && x[1] < block) return {Arrangement::row_major(x.size()), blocked};
  }
  return {channels_last, channels_last};
}

Wishes find_wishes(const Graph& graph, const Target& target) {
  Wishes wishes(graph.values.size());
  for (const Port& port : graph.outputs) {
    wishes[port.value] = Wish{Arrangement::row_major(graph[port.value].shape.size()), true};
  }
  for (const Node& node : std::views::reverse(graph.nodes)) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == no_value) continue;
      std::optional<Wish>& held = wishes[node.inputs[i]];
      std::optional<Wish> wish = wish_of(graph, node, i, wishes[node.outputs[0]], target);
      if (wish && (!held || (wish->firm && !held->firm))) held = std::move(wish);
    }
  }
  return wishes;
}

}  // namespace ridgeline::passes
