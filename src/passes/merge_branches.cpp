#include "passes/merge_branches.h"

#include <algorithm>

#include "ir/emit.h"
#include "passes/constant_facts.h"
#include "passes/fuse_epilogues.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// Whether the model makes it of 8-bit or narrower levels, whose kernels a sum of weights would forgo.
bool comes_from_levels(const Constant& weights, int steps = 16) {
  const Origin* origin = weights.origin();
  if (is_8_bit(weights.type()) || steps == 0) return true;
  return origin != nullptr && std::ranges::any_of(origin->inputs, [&](const std::optional<Constant>& input) {
           return input && comes_from_levels(*input, steps - 1);
         });
}

/// A layer, while it takes in the branches that are added to it.
class BranchMerger {
 public:
  BranchMerger(Rewriter& graph, const Target& target, const Node& node)
      : graph_(graph), target_(target), layer_(node), shape_(graph.shape(node.outputs[0])) {}

  ValueId run() {
    if (layer_.input(Conv::residual) == no_value || !is_plain(layer_)) return no_value;
    bool merged = false;
    while (residual() != no_value && layer_.sources.size() < most_sources && (take_layer() || take_scale()))
      merged = true;
    return merged ? graph_.emit(layer_.op, layer_.inputs, layer_.sources) : no_value;
  }

 private:
  /// Each branch nests the weights' recipe deeper.
  static constexpr size_t most_sources = 64;
  /// An adapter's two matrices are multiplied at build time, far more slowly than a kernel would.
  static constexpr int64_t most_adapter_products = int64_t{1} << 30;

  ValueId& residual() { return layer_.inputs[Conv::residual]; }

  /// Summed weights have outliers, which 8 bits would feel.
  bool is_plain(const Node& node) const {
    const bool is_matmul = std::holds_alternative<MatMul>(node.op);
    if ((!is_matmul && !std::holds_alternative<Conv>(node.op)) || node.input(Conv::scales) != no_value)
      return false;
    const ValueId w = node.inputs[Conv::w], bias = node.input(Conv::bias);
    return graph_.is_constant(w) && graph_.type(w) == DType::f32 && graph_.count(w) != 0 &&
           (!is_matmul || graph_.rank(w) == 2) && (bias == no_value || graph_.is_constant(bias)) &&
           target_.on(knobs::merge_branches, node) && target_.asks_alike(node, layer_) &&
           !is_8_bit(target_.asked_precision(node.sources).precision) &&
           !comes_from_levels(*graph_.constant(w));
  }

  /// `id` before the reshapes that keep a matmul's rows. With `alone`, only those that nothing else reads.
  ValueId before_reshapes(ValueId id, bool alone) const {
    while (std::holds_alternative<MatMul>(layer_.op) && graph_.made_by<Reshape>(id) &&
           (!alone || graph_.users(id) == 1)) {
      const ValueId from = graph_.producer(id)->inputs[0];
      if (graph_.rank(from) == 0 || graph_.shape(from).back() != graph_.shape(id).back()) break;
      id = from;
    }
    return id;
  }

  bool reads_the_same(const Node& node, const Node& other) const {
    return before_reshapes(node.inputs[0], false) == before_reshapes(other.inputs[0], false);
  }

  /// The linear layer of the same kind that makes `id`, if nothing else reads that.
  const Node* branch_behind(ValueId id) const {
    id = before_reshapes(id, true);
    const Node* node = graph_.users(id) == 1 ? graph_.producer(id) : nullptr;
    const bool suits = node != nullptr && node->op.index() == layer_.op.index() && is_plain(*node) &&
                       epilogue_of(node->op)->program.empty();
    return suits ? node : nullptr;
  }

  ValueId sum(ValueId one, ValueId other) {
    return one == no_value     ? other
           : other == no_value ? one
                               : graph_.emit(Fn::add, {one, other}, layer_.sources);
  }

  /// The matmul before `up`, if the two are an adapter on the input of `base`.
  const Node* adapter_start(const Node& up, const Node& base) const {
    const Node* down = std::holds_alternative<MatMul>(up.op) ? branch_behind(up.inputs[0]) : nullptr;
    const bool suits =
        down != nullptr && reads_the_same(*down, base) && down->input(MatMul::residual) == no_value &&
        int64_t{graph_.count(down->inputs[MatMul::b])} * int64_t{shape_.back()} <= most_adapter_products;
    return suits ? down : nullptr;
  }

  /// Makes `up` the one matmul that it and `down` come to, on the input of `base`.
  void compose(Node& up, const Node& down, const Node& base) {
    add_sources(up.sources, down.sources);
    const ValueId w = up.inputs[MatMul::b];
    if (const ValueId first = down.input(MatMul::bias); first != no_value) {
      const ValueId row = graph_.reshape(first, {1, graph_.count(first)}, up.sources);
      up.inputs[MatMul::bias] = graph_.reshape(
          graph_.emit(MatMul{}, {row, w, up.inputs[MatMul::bias]}, up.sources), {shape_.back()}, up.sources);
    }
    up.inputs[MatMul::b] = graph_.emit(MatMul{}, {down.inputs[MatMul::b], w}, up.sources);
    Sizes rows = shape_;
    rows.back() = graph_.shape(base.inputs[0]).back();
    up.inputs[MatMul::a] = graph_.reshape(base.inputs[0], rows, up.sources);
  }

  /// The zeros that put the taps of `small` where the same pixels meet those of `large`, if it has them all.
  std::optional<Pad> place_within(const Conv& small, const Shape& taps, const Node& large) const {
    const auto& conv = std::get<Conv>(large.op);
    const Shape filter = graph_.shape(large.inputs[Conv::w]);
    if (small.groups != conv.groups || small.strides != conv.strides) return std::nullopt;
    Pad pad{.begin = Shape(filter.size(), 0), .end = Shape(filter.size(), 0)};
    for (size_t i = 0; i < conv.strides.size(); ++i) {
      const int64_t gap = conv.pads_begin[i] - small.pads_begin[i], before = gap / conv.dilations[i];
      const int64_t after = filter[i + 2] - taps[i + 2] - before;
      if (gap % conv.dilations[i] != 0 || before < 0 || after < 0 ||
          (taps[i + 2] > 1 && small.dilations[i] != conv.dilations[i]))
        return std::nullopt;
      pad.begin[i + 2] = before, pad.end[i + 2] = after;
    }
    return pad;
  }

  /// Pads the filters of `small`, if those of `large` hold them.
  bool widen(Node& small, const Node& large) {
    ValueId& w = small.inputs[Conv::w];
    Conv& conv = std::get<Conv>(small.op);
    const std::optional<Pad> pad = place_within(conv, graph_.shape(w), large);
    if (!pad) return false;
    w = graph_.emit(*pad, {w}, small.sources);
    Conv wide = std::get<Conv>(large.op);
    wide.epilogue = conv.epilogue;
    conv = std::move(wide);
    return true;
  }

  bool take_layer() {
    const Node* found = graph_.shape(residual()) == shape_ ? branch_behind(residual()) : nullptr;
    if (found == nullptr) return false;
    Node branch = *found;
    branch.inputs.resize(Conv::residual + 1, no_value);
    const ValueId rest = branch.inputs[Conv::residual];
    if (rest != no_value && graph_.count(rest) != element_count(shape_)) return false;
    if (!reads_the_same(branch, layer_)) {
      if (const Node* down = adapter_start(branch, layer_)) {
        compose(branch, *down, layer_);
      } else if (const Node* own = adapter_start(layer_, branch)) {
        compose(layer_, *own, branch);
      } else {
        return false;
      }
    }
    if (std::holds_alternative<Conv>(layer_.op) && !widen(branch, layer_) && !widen(layer_, branch))
      return false;
    add_sources(layer_.sources, branch.sources);
    for (const size_t input : {Conv::w, Conv::bias})
      layer_.inputs[input] = sum(layer_.inputs[input], branch.inputs[input]);
    residual() = rest == no_value ? rest : graph_.reshape(rest, shape_, layer_.sources);
    return true;
  }

  /// If `id` is `fn` of a value and a finite constant for each channel, and has no other reader, it becomes
  /// that value.
  ValueId peel(ValueId& id, Fn fn, Sources& sources) {
    const std::optional<Call> call = graph_.users(id) == 1 ? call_of(graph_, id, fn) : std::nullopt;
    for (size_t side = 0; call && side < 2 && target_.asks_alike(*call->node, layer_); ++side) {
      const ValueId operand = call->operands[side];
      if (!graph_.is_constant(operand) || graph_.type(operand) != DType::f32 ||
          !facts_of(*graph_.constant(operand)).finite ||
          with_rank(graph_.shape(operand), shape_.size())[1] != graph_.count(operand))
        continue;
      id = call->operands[1 - side];
      add_sources(sources, call->node->sources);
      return graph_.expand(graph_.reshape(operand, {graph_.count(operand)}, sources), {shape_[1]}, sources);
    }
    return no_value;
  }

  /// A convolution's own input, scaled and shifted, is one more weight in each filter. The bare input is as
  /// cheap a residual, except beside a depthwise layer's little work.
  bool take_scale() {
    const Conv* conv = std::get_if<Conv>(&layer_.op);
    if (conv == nullptr || !all_are(conv->strides, 1)) return false;
    const Shape filter = graph_.shape(layer_.inputs[Conv::w]), none(filter.size() - 2, 0);
    Sources sources = layer_.sources;
    ValueId x = residual();
    const ValueId shift = peel(x, Fn::add, sources), scale = peel(x, Fn::mul, sources);
    if (x != layer_.inputs[Conv::x] || graph_.shape(x) != shape_ || (scale == no_value && filter[1] != 1))
      return false;
    Shape shape(filter.size(), 1);
    const std::optional<Pad> pad =
        place_within({conv->strides, conv->dilations, none, none, conv->groups}, shape, layer_);
    if (!pad) return false;

    // The weights lie on the diagonal of each group.
    const int64_t inputs = filter[1];
    const auto places = [&](const Shape& as) {
      return graph_.add_constant(Constant(Tensor::of_integers(DType::i64, as, identity_order(inputs))));
    };
    const ValueId diagonal = graph_.emit(Fn::equal, {places({inputs, 1}), places({inputs})}, sources);
    const ValueId factors = scale == no_value ? graph_.add_scalar(1, DType::f32)
                                              : graph_.reshape(scale, {conv->groups, inputs, 1}, sources);
    ValueId w = graph_.emit(Fn::select, {diagonal, factors, graph_.add_scalar(0, DType::f32)}, sources);
    std::copy_n(filter.begin(), 2, shape.begin());
    w = graph_.reshape(graph_.expand(w, {conv->groups, inputs, inputs}, sources), shape, sources);
    layer_.sources = sources;
    layer_.inputs[Conv::w] = sum(layer_.inputs[Conv::w], graph_.emit(*pad, {w}, sources));
    layer_.inputs[Conv::bias] = sum(layer_.inputs[Conv::bias], shift);
    residual() = no_value;
    return true;
  }

  Rewriter& graph_;
  const Target& target_;
  Node layer_;
  /// The output's.
  Sizes shape_;
};

}  // namespace

void merge_branches(Graph& graph, const Target& target) {
  constexpr int most_rounds = 4;
  const auto rule = [&](Rewriter& rewriter, const Node& node) {
    const bool is_layer = std::holds_alternative<Conv>(node.op) || std::holds_alternative<MatMul>(node.op);
    return is_layer ? BranchMerger(rewriter, target, node).run() : no_value;
  };
  // A layer that is rid of its residual can take in what follows it, which may be another branch.
  for (int round = 0; round < most_rounds && Rewriter::sweep(graph, rule); ++round)
    fuse_epilogues(graph, target);
}

}  // namespace ridgeline::passes
