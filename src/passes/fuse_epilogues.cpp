#include "passes/fuse_epilogues.h"

#include <algorithm>
#include <cmath>

#include "base/strides.h"
#include "ops/activation.h"
#include "passes/constant_facts.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

// Conv, MatMul and Norm agree on where these are. A norm's scale counts as its weights.
constexpr size_t weights = Conv::w;
constexpr size_t bias = Conv::bias;
constexpr size_t residual = Conv::residual;
static_assert(weights == MatMul::b && weights == Norm::scale && bias == MatMul::bias && bias == Norm::bias &&
              residual == MatMul::residual);

/// A layer stops growing at this many ONNX nodes, since each scale nests its weights' recipe one deeper.
constexpr size_t most_sources = 128;

constexpr double largest_f16 = 65504;
/// Beside a weight of this size, the subnormal ones are still rounded finely enough.
constexpr double smallest_f16_weights = 0x1p-10;

/// `before`, and then `call` of it as operand `side`, if that is one of the activations that libraries have.
std::optional<Activation> as_activation(const Rewriter& graph, const Call& call, size_t side,
                                        const Pointwise& before) {
  if (call.fn == Fn::cast) return std::nullopt;
  Pointwise both;
  const int64_t result = append_epilogue(both, both.input(0, DType::f32), before);
  std::vector<int64_t> operands(call.operands.size(), result);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i == side) continue;
    const std::optional<double> scalar = scalar_of(graph, call.operands[i]);
    if (!scalar) return std::nullopt;
    operands[i] = both.constant(*scalar, DType::f32);
  }
  both.results = {both.call(call.fn, operands)};
  return Activation::of(both);
}

/// A layer, while it takes in the call that follows it.
class Fusion {
 public:
  Fusion(Rewriter& graph, const Target& target, const ViewChain& chain, const Call& call)
      : graph_(graph), target_(target), chain_(chain), call_(call), layer_(*graph.producer(chain.source)) {
    layer_.inputs.resize(residual + 1, no_value);
    add_sources(layer_.sources, call.node->sources);
  }

  /// `side` is the operand that comes from the layer. `feeds_norm` says whether a norm reads the call's
  /// result.
  ValueId run(size_t side, bool feeds_norm) {
    if (layer_.sources.size() > most_sources) return no_value;
    if (!chain_.views.empty() && !on(knobs::fuse_through_views)) return no_value;
    // A group norm's arithmetic has a pass of its own.
    const bool only_activates = std::holds_alternative<GroupNorm>(layer_.op);
    if (!take_activation(side) && (only_activates || !take_arithmetic(side, feeds_norm))) return no_value;
    return chain_.replay(graph_, graph_.emit(layer_.op, layer_.inputs, layer_.sources));
  }

 private:
  bool on(const Knob& knob) const { return target_.on(knob, layer_); }
  bool is_conv() const { return std::holds_alternative<Conv>(layer_.op); }
  bool is_norm() const { return std::holds_alternative<Norm>(layer_.op); }
  bool is_absent_or_constant(size_t index) const {
    return layer_.inputs[index] == no_value || graph_.is_constant(layer_.inputs[index]);
  }
  Pointwise& epilogue() { return *epilogue_of(layer_.op); }

  bool take_activation(size_t side) {
    if (is_norm() || !on(std::holds_alternative<MatMul>(layer_.op) ? knobs::fuse_matmul_activation
                                                                   : knobs::fuse_conv_activation))
      return false;
    const auto found = as_activation(graph_, call_, side, epilogue());
    if (found) epilogue() = found->epilogue();
    return found.has_value();
  }

  bool take_arithmetic(size_t side, bool feeds_norm) {
    if (call_.operands.size() != 2 || !epilogue().program.empty()) return false;
    const ValueId other = call_.operands[1 - side];
    const bool shifts = call_.fn == Fn::add || (call_.fn == Fn::sub && side == 0);
    const bool scales = call_.fn == Fn::mul || (call_.fn == Fn::div && side == 0);
    if (const ValueId vector = shifts || scales ? per_channel(other) : no_value; vector != no_value) {
      return shifts ? take_bias(vector) : take_scale(vector);
    }
    return call_.fn == Fn::add && take_residual(other, feeds_norm);
  }

  /// If `id` is a constant that varies only with the layer's channels, it in the shape and type of a bias.
  ValueId per_channel(ValueId id) {
    if (!graph_.is_constant(id)) return no_value;
    const Sizes output = graph_.shape(chain_.source);
    const auto rank = std::ssize(output);
    const int64_t first = is_conv() ? 1 : is_norm() ? std::get<Norm>(layer_.op).axis : rank - 1;
    const Sizes channels(output.begin() + first, is_conv() ? output.begin() + 2 : output.end());
    if (!channels.is_fixed()) return no_value;
    const Shape given = with_rank(graph_.shape(id), graph_.rank(call_.node->outputs[0]));
    Shape own(channels.size(), 1);
    for (size_t i = 0; i < own.size(); ++i) {
      if (const auto axis = chain_.follow(graph_, first + static_cast<int64_t>(i))) own[i] = given[*axis];
    }
    // Behind views, several dimensions might have changed places.
    if (element_count(own) != graph_.count(id) || (!chain_.views.empty() && without_ones(own).size() > 1))
      return no_value;
    id = graph_.convert(id, bias_type(), layer_.sources);
    return graph_.expand(graph_.reshape(id, own, layer_.sources), channels, layer_.sources);
  }

  DType bias_type() const { return computes_in_f32(graph_.type(chain_.source)) ? DType::f32 : DType::f64; }

  ValueId apply(Fn fn, ValueId left, ValueId right) {
    Pointwise op = Pointwise::apply(fn, {graph_.type(left), graph_.type(right)});
    op.program.back().type = graph_.type(left);
    return graph_.emit(std::move(op), {left, right}, layer_.sources);
  }

  bool take_bias(ValueId vector) {
    if (!on(knobs::fuse_bias) || !is_absent_or_constant(bias)) return false;
    ValueId& sum = layer_.inputs[bias];
    if (sum != no_value) {
      sum = apply(call_.fn, graph_.convert(sum, bias_type(), layer_.sources), vector);
    } else {
      sum = call_.fn == Fn::add ? vector : graph_.emit(Fn::neg, {vector}, layer_.sources);
    }
    return true;
  }

  /// Scaled weights may overflow, or sink to where they lose digits, although the results would not. Wider
  /// ones than FP16 are not read for this: only an extreme factor could do it.
  bool weights_can_hold(ValueId vector) {
    constexpr double extreme = 0x1p50;
    const ValueId w = layer_.inputs[weights];
    if (call_.fn == Fn::div) vector = apply(Fn::div, graph_.add_scalar(1, bias_type()), vector);
    const double factor = graph_.constant(vector)->largest_finite();
    if (!facts_of(*graph_.constant(vector)).finite || factor > extreme ||
        (factor > 0 && factor < 1 / extreme))
      return false;
    if (is_norm() || graph_.type(w) != DType::f16) return true;
    const double before = graph_.constant(w)->largest_finite(), after = before * factor;
    return after <= largest_f16 && after >= std::min(before, smallest_f16_weights);
  }

  bool take_scale(ValueId vector) {
    if (!on(knobs::fold_scales) || !is_absent_or_constant(weights) || !is_absent_or_constant(bias) ||
        (!is_norm() && layer_.inputs[residual] != no_value)) {
      return false;
    }
    if (!facts_of(*graph_.constant(vector)).finite || !weights_can_hold(vector)) return false;
    if (ValueId& sum = layer_.inputs[bias]; sum != no_value) {
      sum = apply(call_.fn, graph_.convert(sum, bias_type(), layer_.sources), vector);
    }
    ValueId& w = layer_.inputs[weights];
    if (is_conv()) {
      Shape shape(graph_.rank(w), 1);
      shape[0] = graph_.count(vector);
      vector = graph_.reshape(vector, shape, layer_.sources);
    }
    if (is_norm())
      w = w == no_value ? graph_.add_scalar(1, bias_type()) : graph_.convert(w, bias_type(), layer_.sources);
    w = apply(call_.fn, w, vector);
    return true;
  }

  bool take_residual(ValueId id, bool feeds_norm) {
    const ValueId output = call_.node->outputs[0];
    if (is_norm() || layer_.inputs[residual] != no_value || graph_.count(id) != graph_.count(output) ||
        graph_.type(id) != graph_.type(output)) {
      return false;
    }
    if (is_conv()) {
      // A constant is row-major, and a convolution wants its residual laid out like its output.
      if (!on(knobs::fuse_conv_residual) || graph_.is_constant(id)) return false;
    } else {
      const std::string_view into = target_.get(knobs::residual_into, layer_);
      if (into == "none" ||
          (feeds_norm && (into == "norm" || (into == "auto" && target_.can.residuals_in_norms))))
        return false;
    }
    layer_.inputs[residual] = chain_.undo(graph_, graph_.reshape(id, graph_.shape(output), layer_.sources));
    return true;
  }

  Rewriter& graph_;
  const Target& target_;
  const ViewChain& chain_;
  const Call& call_;
  Node layer_;
};

}  // namespace

void fuse_epilogues(Graph& graph, const Target& target) {
  std::vector<bool> feeds_norm(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (std::holds_alternative<Norm>(node.op)) feeds_norm[node.inputs[Norm::x]] = true;
  }
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Call> call = call_of(node);
    const ValueId output = node.outputs[0];
    if (!call || !is_float(rewriter.type(output))) return no_value;
    for (size_t side = 0; side < call->operands.size(); ++side) {
      const ValueId id = call->operands[side];
      const auto chain = ViewChain::ending_in(rewriter, id);
      if (!chain || rewriter.shape(id) != rewriter.shape(output) ||
          rewriter.type(id) != rewriter.type(output))
        continue;
      const Node* layer = rewriter.producer(chain->source);
      if (layer == nullptr || layer->outputs.size() != 1 || epilogue_of(layer->op) == nullptr) continue;
      const ValueId fused = Fusion(rewriter, target, *chain, *call).run(side, feeds_norm[output]);
      if (fused != no_value) return fused;
    }
    return no_value;
  });
}

}  // namespace ridgeline::passes
