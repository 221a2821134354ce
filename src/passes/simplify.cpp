#include "passes/simplify.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/strides.h"
#include "passes/constant_facts.h"
#include "passes/integer_products.h"
#include "passes/match.h"
#include "passes/pattern.h"
#include "passes/ramps.h"

namespace ridgeline::passes {
namespace {

/// A sweep does not revisit what it emits, so a few follow one another. Real models settle in three.
constexpr int most_sweeps = 8;

ValueId power(Rewriter& graph, ValueId x, double exponent, const Sources& sources) {
  const auto times = [&](ValueId a, ValueId b) { return graph.emit(Fn::mul, {a, b}, sources); };
  const auto reciprocal = [&](ValueId a) {
    return graph.emit(Fn::div, {graph.add_scalar(1, graph.type(a)), a}, sources);
  };
  if (exponent == 1) return x;
  if (!is_float(graph.type(x))) return no_value;
  if (exponent == 2) return times(x, x);
  if (exponent == 3) return times(times(x, x), x);
  if (exponent == 4) {
    const ValueId square = times(x, x);
    return times(square, square);
  }
  if (exponent == 0.5) return graph.emit(Fn::sqrt, {x}, sources);
  if (exponent == -0.5) return reciprocal(graph.emit(Fn::sqrt, {x}, sources));
  return exponent == -1 ? reciprocal(x) : no_value;
}

/// A 16-bit model widens what it gives a norm or softmax, and narrows the result. Their kernels do both
/// anyway.
ValueId without_casts(Rewriter& graph, const Call& narrowing) {
  const ValueId wide = narrowing.operands[0];
  const bool converts =
      graph.made_by<Norm>(wide) || graph.made_by<GroupNorm>(wide) || graph.made_by<Softmax>(wide);
  if (!converts || graph.users(wide) != 1) return no_value;
  Node layer = *graph.producer(wide);
  const auto widening = call_of(graph, layer.inputs[0], Fn::cast);
  const DType narrow = graph.type(narrowing.node->outputs[0]);
  if (!widening || graph.type(wide) != DType::f32 || !computes_in_f32(narrow) ||
      graph.type(widening->operands[0]) != narrow || layer.outputs.size() != 1) {
    return no_value;
  }
  layer.inputs[0] = widening->operands[0];
  add_sources(layer.sources, widening->node->sources);
  add_sources(layer.sources, narrowing.node->sources);
  return graph.emit(layer.op, layer.inputs, layer.sources);
}

/// The result may have fewer dimensions than the call's.
ValueId cheaper_call(Rewriter& graph, const Call& call) {
  static constexpr std::pair<Fn, double> neutral[] = {
      {Fn::add, 0},        {Fn::sub, 0},         {Fn::mul, 1},         {Fn::div, 1},
      {Fn::min, INFINITY}, {Fn::max, -INFINITY}, {Fn::logical_and, 1}, {Fn::logical_or, 0}};
  const Sources& sources = call.node->sources;
  for (const auto& [fn, element] : neutral) {
    if (const auto match = with_scalar(graph, call, fn); match && match->scalar == element) {
      return match->operand;
    }
  }
  if (const auto match = with_scalar(graph, call, Fn::pow)) {
    return power(graph, match->operand, match->scalar, sources);
  }
  if (const auto match = with_scalar(graph, call, Fn::max);
      match && match->scalar == 0 && is_float(graph.type(match->operand))) {
    return graph.emit(Fn::relu, {match->operand}, sources);
  }
  if (call.fn == Fn::cast) {
    const ValueId product = product_in_floats(graph, call);
    return product != no_value ? product : without_casts(graph, call);
  }
  if (call.fn != Fn::select && call.fn != Fn::logical_not) return settled_comparison(graph, call);
  pattern::Match match{graph};
  ValueId plain = no_value;
  if (pattern::call(Fn::logical_not, {pattern::any(plain)})(match, call.operands[0])) {
    return call.fn == Fn::select
               ? graph.emit(Fn::select, {plain, call.operands[2], call.operands[1]}, sources)
               : plain;
  }
  if (const auto known = scalar_of(graph, call.operands[0]); known && call.fn == Fn::select)
    return call.operands[*known != 0 ? 1 : 2];
  return no_value;
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Pointwise&) {
  const ValueId output = node.outputs[0];
  std::vector<ValueId> smaller = node.inputs;
  for (ValueId& id : smaller) {
    if (graph.made_by<Expand>(id)) {
      // Where only a call can tell which sizes repeat, the Expand stays.
      if (broadcast_shapes(graph.shape(id), graph.shape(graph.producer(id)->inputs[0])))
        id = graph.producer(id)->inputs[0];
    } else if (graph.is_constant(id) && graph.count(id) > 1) {
      const Constant whole = *graph.constant(id), source = whole.before_broadcast().value_or(whole);
      if (const auto& uniform = facts_of(source).uniform) {
        id = graph.add_constant(Constant(*uniform));
      } else if (whole.before_broadcast()) {
        id = graph.add_constant(source);
      }
    }
  }
  ValueId result = no_value;
  if (smaller != node.inputs) {
    result = graph.emit(node.op, smaller, node.sources);
  } else if (const auto call = call_of(node)) {
    result = cheaper_call(graph, *call);
  }
  if (result == no_value || graph.type(result) != graph.type(output)) return no_value;
  return graph.expand(result, graph.shape(output), node.sources);
}

/// Matches Reshape(Transpose(Reshape(x))) where all three together only transpose x.
ValueId transpose_between_reshapes(Rewriter& graph, const Node& node, const Sizes& shape) {
  using namespace pattern;
  const Transpose* middle = nullptr;
  const Reshape* first = nullptr;
  ValueId x = no_value;
  Match match{graph};
  if (!made_by(middle, made_by(first, any(x)))(match, node.inputs[0])) return no_value;
  const Sizes x_shape = graph.shape(x);
  const auto strides = reshaped_strides(graph.shape(node.inputs[0]),
                                        permuted(row_major_strides(first->shape), middle->order), shape);
  if (!strides || x_shape.size() != shape.size()) return no_value;
  const Sizes x_strides = row_major_strides(x_shape);
  Shape unplaced = identity_order(shape.size());
  Shape order;
  for (size_t i = 0; i < shape.size(); ++i) {
    const auto found = std::ranges::find_if(unplaced, [&](int64_t axis) {
      return x_shape[axis] == shape[i] && (shape[i] == 1 || x_strides[axis] == (*strides)[i]);
    });
    if (found == unplaced.end()) return no_value;
    order.push_back(*found);
    unplaced.erase(found);
  }
  return graph.transpose(x, order, node.sources);
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Reshape&) {
  const ValueId x = node.inputs[0];
  const Sizes shape = graph.shape(node.outputs[0]);
  if (graph.made_by<Reshape>(x)) return graph.reshape(graph.producer(x)->inputs[0], shape, node.sources);
  return graph.shape(x) == shape ? x : transpose_between_reshapes(graph, node, shape);
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Transpose& transpose) {
  const ValueId x = node.inputs[0];
  if (const auto* first = graph.made_by<Transpose>(x)) {
    return graph.transpose(graph.producer(x)->inputs[0], permuted(first->order, transpose.order),
                           node.sources);
  }
  Shape moved = transpose.order;
  std::erase_if(moved, [shape = graph.shape(x)](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moved) ? graph.reshape(x, graph.shape(node.outputs[0]), node.sources)
                                       : no_value;
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Expand& expand) {
  const ValueId x = node.inputs[0];
  if (graph.made_by<Expand>(x) && broadcast_shapes(expand.shape, graph.shape(graph.producer(x)->inputs[0])))
    return graph.expand(graph.producer(x)->inputs[0], expand.shape, node.sources);
  return with_rank(graph.shape(x), expand.shape.size()) == expand.shape
             ? graph.reshape(x, expand.shape, node.sources)
             : no_value;
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Slice& slice) {
  const ValueId x = node.inputs[0];
  if (slice.sizes == graph.shape(x) && all_are(slice.starts, 0)) return x;
  const auto* concat = graph.made_by<Concat>(x);
  if (concat == nullptr || !all_are(slice.steps, 1)) return no_value;
  Sizes starts(slice.starts.size());
  for (const ValueId part : graph.producer(x)->inputs) {
    if (slice.starts == starts && slice.sizes == graph.shape(part) && graph.type(part) == graph.type(x))
      return part;
    starts[concat->axis] += graph.shape(part)[concat->axis];
  }
  return no_value;
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Concat& concat) {
  std::vector<ValueId> parts = node.inputs;
  std::erase_if(parts, [&](ValueId id) { return graph.count(id) == 0; });
  if (parts.size() == 1 && graph.shape(parts[0]) == graph.shape(node.outputs[0])) return parts[0];
  return parts == node.inputs || parts.empty() ? no_value : graph.emit(concat, parts, node.sources);
}

ValueId simplify_op(Rewriter&, const Node& node, const Pad& pad) {
  return all_are(pad.begin, 0) && all_are(pad.end, 0) ? node.inputs[0] : no_value;
}

ValueId simplify_op(Rewriter& graph, const Node& node, const Reduce& reduce) {
  const bool gives_index = reduce.kind == Reduce::Kind::arg_max || reduce.kind == Reduce::Kind::arg_min;
  return !gives_index && graph.shape(node.inputs[0]) == graph.shape(node.outputs[0]) ? node.inputs[0]
                                                                                     : no_value;
}

/// An outer product is elementwise work, and so fuses with its neighbours.
ValueId simplify_op(Rewriter& graph, const Node& node, const MatMul& matmul) {
  const ValueId a = node.inputs[MatMul::a], b = node.inputs[MatMul::b];
  const bool is_bare = matmul == MatMul{} && std::ranges::all_of(node.inputs | std::views::drop(2),
                                                                 [](ValueId id) { return id == no_value; });
  const bool is_outer = graph.shape(a).back() == 1 && graph.shape(b).end()[-2] == 1;
  return is_bare && is_outer && is_float(graph.type(a)) ? graph.emit(Fn::mul, {a, b}, node.sources)
                                                        : no_value;
}

/// One window over the whole image is a reduction, whose kernels share the window among threads.
ValueId simplify_op(Rewriter& graph, const Node& node, const Pool& pool) {
  const Sizes shape = graph.shape(node.inputs[0]);
  if (pool.kind != Pool::Kind::average || Sizes(shape.begin() + 2, shape.end()) != pool.kernel ||
      !all_are(pool.pads_begin, 0) || !all_are(pool.pads_end, 0) || !all_are(pool.dilations, 1)) {
    return no_value;
  }
  const Shape axes = identity_order(shape.size());
  return graph.emit(Reduce{Reduce::Kind::mean, {axes.begin() + 2, axes.end()}}, node.inputs, node.sources);
}

/// Resizing a lone pixel repeats it.
ValueId simplify_op(Rewriter& graph, const Node& node, const Resize& resize) {
  const Sizes shape = graph.shape(node.inputs[0]);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 && (resize.sizes[i] != shape[i] || resize.scales[i] != 1)) return no_value;
  }
  return graph.expand(node.inputs[0], resize.sizes, node.sources);
}

/// Consecutive indices are a slice.
ValueId simplify_op(Rewriter& graph, const Node& node, const Gather& gather) {
  const auto indices = graph.constant(node.inputs[1]);
  if (!indices) return gather_as_slice(graph, node, gather);
  if (gather.elements) return no_value;
  const std::optional<double> first = facts_of(*indices).counts_from;
  const Size size = graph.shape(node.inputs[0])[gather.axis];
  if (!first || std::abs(*first) > static_cast<double>(size.most())) return no_value;
  const Size start = static_cast<int64_t>(*first) + (*first < 0 ? size : Size());
  const int64_t count = graph.count(node.inputs[1]);
  if (surely_at_most(size + 1, start + count)) return no_value;
  return graph.reshape(graph.slice(node.inputs[0], gather.axis, start, count, node.sources),
                       graph.shape(node.outputs[0]), node.sources);
}

ValueId simplify_op(Rewriter&, const Node&, const auto&) { return no_value; }

ValueId fold_pad(Rewriter& graph, const Node& node, Conv conv) {
  const ValueId x = node.inputs[Conv::x];
  const auto* pad = graph.made_by<Pad>(x);
  if (!pad || graph.users(x) != 1 || pad->mode != Pad::Mode::constant || pad->value != 0) return no_value;
  if (!pad->begin.is_fixed() || !pad->end.is_fixed()) return no_value;
  if (pad->begin[0] + pad->begin[1] + pad->end[0] + pad->end[1] != 0) return no_value;
  for (size_t i = 0; i < conv.pads_begin.size(); ++i) {
    conv.pads_begin[i] += pad->begin[i + 2];
    conv.pads_end[i] += pad->end[i + 2];
  }
  std::vector<ValueId> inputs = node.inputs;
  inputs[Conv::x] = graph.producer(x)->inputs[0];
  Sources sources = node.sources;
  add_sources(sources, graph.producer(x)->sources);
  return graph.emit(std::move(conv), inputs, sources);
}

ValueId simplify_node(Rewriter& graph, const Node& node, const Target& target) {
  const ValueId output = node.outputs[0];
  if (graph.count(output) == 0 && graph.shape(output).is_fixed()) {
    return graph.add_constant(Constant(Tensor(graph.type(output), graph.shape(output))));
  }
  const auto call = call_of(node);
  if ((is_copy(node) || (call && call->fn == Fn::cast)) && graph.type(node.inputs[0]) == graph.type(output)) {
    return node.inputs[0];
  }
  if (const auto* conv = std::get_if<Conv>(&node.op)) {
    return target.on(knobs::fold_pads, node) ? fold_pad(graph, node, *conv) : no_value;
  }
  if (!target.on(knobs::simplify, node)) return no_value;
  return std::visit([&](const auto& op) { return simplify_op(graph, node, op); }, node.op);
}

}  // namespace

void simplify(Graph& graph, const Target& target) {
  const auto rule = [&](Rewriter& rewriter, const Node& node) {
    return simplify_node(rewriter, node, target);
  };
  for (int i = 0; i < most_sweeps; ++i) {
    if (!Rewriter::sweep(graph, rule)) break;
  }
}

}  // namespace ridgeline::passes
