#include "passes/fuse_group_norms.h"

#include <algorithm>

#include "passes/constant_facts.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// Whether a convolution lies at most `steps` layers before `id`, with nothing between that moves a
/// dimension.
bool follows_convolution(const Rewriter& graph, ValueId id, int steps) {
  const Node* node = graph.producer(id);
  if (node == nullptr || steps == 0 || is_control(node->op)) return false;
  if (graph.made_by<Conv>(id) != nullptr || graph.made_by<GroupNorm>(id) != nullptr) return true;
  return !is_view(node->op) && !is_matrix_op(node->op) &&
         std::ranges::any_of(node->inputs, [&](ValueId input) {
           return input != no_value && graph.rank(input) == graph.rank(id) &&
                  follows_convolution(graph, input, steps - 1);
         });
}

/// A spelled-out group norm has been recognised as a layer norm of each image, or of each of its channels or
/// groups.
ValueId from_layer_norm(Rewriter& graph, const Node& node) {
  constexpr int reach = 4;
  const Norm& norm = std::get<Norm>(node.op);
  const ValueId x = node.inputs[Norm::x];
  const Sizes shape = graph.shape(x);
  const bool is_bare = node.input(Norm::scale) == no_value && node.input(Norm::bias) == no_value &&
                       node.input(Norm::residual) == no_value;
  if (!is_bare || norm.kind != Norm::Kind::layer || (norm.axis != 1 && norm.axis != 2) || shape.size() < 3 ||
      !shape[1].is_fixed() || graph.count(x) == 0) {
    return no_value;
  }
  const ValueId image = graph.made_by<Reshape>(x) != nullptr ? graph.producer(x)->inputs[0] : x;
  if (!follows_convolution(graph, image, reach)) return no_value;
  return graph.emit(GroupNorm{norm.axis == 1 ? 1 : int64_t{shape[1]}, norm.epsilon}, {x}, node.sources);
}

/// A GroupNorm, while it takes in the node that reads it.
class GroupFusion {
 public:
  /// Nothing unless a GroupNorm makes `id` for `reader` alone, and has yet to be given what follows its bias.
  static std::optional<GroupFusion> of(Rewriter& graph, ValueId id, const Node& reader) {
    const auto* norm = graph.made_by<GroupNorm>(id);
    if (norm == nullptr || graph.users(id) != 1 || !norm->epilogue.program.empty() ||
        graph.producer(id)->input(GroupNorm::residual) != no_value) {
      return std::nullopt;
    }
    return GroupFusion(graph, id, reader);
  }

  /// Moves it past a reshape that splits each of its channels into several.
  ValueId take_reshape(const Sizes& to) {
    const int64_t channels = shape_[1];
    if (to.size() < 3 || to[0] != shape_[0] || !to[1].is_fixed() || to[1] <= channels || channels == 0 ||
        to[1] % channels != 0) {
      return no_value;
    }
    input(GroupNorm::x) = graph_.reshape(input(GroupNorm::x), to, sources());
    for (const size_t index : {GroupNorm::scale, GroupNorm::bias}) {
      ValueId& id = input(index);
      if (id == no_value) continue;
      const Size images = graph_.shape(id)[0];
      id = graph_.reshape(id, {images, channels, 1}, sources());
      id = graph_.reshape(graph_.expand(id, {images, channels, to[1] / channels}, sources()), {images, to[1]},
                          sources());
    }
    return emit();
  }

  /// `side` is the operand that is its result.
  ValueId take_call(const Call& call, size_t side, const Target& target) {
    const ValueId other = call.operands[1 - side];
    const bool shifts = call.fn == Fn::add || (call.fn == Fn::sub && side == 0);
    const bool scales = call.fn == Fn::mul;
    if (!varies_only_by_channel(other)) {
      // A constant is row-major, whatever the image is.
      if (call.fn != Fn::add || graph_.shape(other) != shape_ || graph_.is_constant(other) ||
          target.get(knobs::residual_into, layer_) == "none") {
        return no_value;
      }
      input(GroupNorm::residual) = other;
    } else if (shifts && target.on(knobs::fuse_bias, layer_)) {
      const ValueId term = by_channel(other);
      combine(GroupNorm::bias, Fn::add, call.fn == Fn::add ? term : graph_.emit(Fn::neg, {term}, sources()));
    } else if (scales && target.on(knobs::fold_scales, layer_) && may_scale_the_bias(other)) {
      const ValueId factor = by_channel(other);
      combine(GroupNorm::scale, Fn::mul, factor);
      if (input(GroupNorm::bias) != no_value) combine(GroupNorm::bias, Fn::mul, factor);
    } else {
      return no_value;
    }
    return emit();
  }

 private:
  GroupFusion(Rewriter& graph, ValueId id, const Node& reader)
      : graph_(graph),
        layer_(*graph.producer(id)),
        shape_(graph.shape(id)),
        wide_(computes_in_f32(graph.type(id)) ? DType::f32 : DType::f64) {
    layer_.inputs.resize(GroupNorm::residual + 1, no_value);
    add_sources(layer_.sources, reader.sources);
  }

  ValueId& input(size_t index) { return layer_.inputs[index]; }
  const Sources& sources() const { return layer_.sources; }
  ValueId emit() { return graph_.emit(layer_.op, layer_.inputs, sources()); }

  bool varies_only_by_channel(ValueId id) const {
    const Sizes given = with_rank(graph_.shape(id), shape_.size());
    return (given[0] == 1 || given[0] == shape_[0]) && (given[1] == 1 || given[1] == shape_[1]) &&
           std::all_of(given.begin() + 2, given.end(), [](const Size& size) { return size == 1; });
  }

  /// Infinities in a scale and a bias could cancel, where the model has only one.
  bool may_scale_the_bias(ValueId factor) const {
    return !graph_.is_constant(factor) || facts_of(*graph_.constant(factor)).finite;
  }

  /// In the shape and type of a scale.
  ValueId by_channel(ValueId id) {
    const Sizes given = with_rank(graph_.shape(id), shape_.size());
    id = graph_.reshape(graph_.convert(id, wide_, sources()), {given[0], given[1]}, sources());
    return graph_.expand(id, {given[0], shape_[1]}, sources());
  }

  void combine(size_t index, Fn fn, ValueId operand) {
    ValueId& id = input(index);
    id = id == no_value ? operand
                        : graph_.emit(fn, {graph_.convert(id, wide_, sources()), operand}, sources());
  }

  Rewriter& graph_;
  Node layer_;
  Sizes shape_;
  DType wide_;
};

ValueId fuse_into_group_norm(Rewriter& graph, const Node& node, const Target& target) {
  const ValueId output = node.outputs[0];
  if (std::holds_alternative<Norm>(node.op))
    return target.on(knobs::recognise_norms, node) ? from_layer_norm(graph, node) : no_value;
  if (std::holds_alternative<Reshape>(node.op)) {
    std::optional<GroupFusion> fusion = GroupFusion::of(graph, node.inputs[0], node);
    return fusion && target.on(knobs::recognise_norms, node) ? fusion->take_reshape(graph.shape(output))
                                                             : no_value;
  }
  const std::optional<Call> call = call_of(node);
  for (size_t side = 0; call && call->operands.size() == 2 && side < 2; ++side) {
    const ValueId id = call->operands[side];
    std::optional<GroupFusion> fusion = GroupFusion::of(graph, id, node);
    if (!fusion || graph.shape(id) != graph.shape(output) || graph.type(id) != graph.type(output)) continue;
    if (const ValueId fused = fusion->take_call(*call, side, target); fused != no_value) return fused;
  }
  return no_value;
}

}  // namespace

void fuse_group_norms(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    return fuse_into_group_norm(rewriter, node, target);
  });
}

}  // namespace ridgeline::passes
