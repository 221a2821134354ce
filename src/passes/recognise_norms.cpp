#include "passes/recognise_norms.h"

#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/strides.h"

namespace ridgeline::passes {
namespace {

struct Mean {
  ValueId of;
  Shape axes;
};

/// Walks back from a norm's result, over values that have no other user.
class Matcher {
 public:
  explicit Matcher(const Rewriter& graph) : graph_(graph) {}

  std::optional<Call> call(ValueId id) {
    std::optional<Call> call = graph_.users(id) == 1 ? call_of(graph_, id) : std::nullopt;
    if (call) add_sources(sources, call->node->sources);
    return call;
  }

  /// Matches a mean, or a sum divided by its count.
  std::optional<Mean> mean(ValueId id) {
    const auto quotient = scaled(graph_, call(id));
    if (quotient) id = quotient->operand;
    const auto* reduce = graph_.made_by<Reduce>(id);
    if (!reduce || graph_.users(id) != 1) return std::nullopt;
    const Node& node = *graph_.producer(id);
    const auto count =
        static_cast<double>(graph_.count(node.inputs[0])) / static_cast<double>(graph_.count(id));
    if (quotient ? reduce->kind != Reduce::Kind::sum || !(std::abs(quotient->scalar * count - 1) < 1e-6)
                 : reduce->kind != Reduce::Kind::mean) {
      return std::nullopt;
    }
    add_sources(sources, node.sources);
    return Mean{node.inputs[0], reduce->axes};
  }

  /// Matches sqrt(mean(x * x) + epsilon).
  std::optional<Mean> deviation(ValueId id, ValueId x) {
    const auto root = call(id);
    if (!root || root->fn != Fn::sqrt) return std::nullopt;
    const auto guarded = with_scalar(graph_, call(root->operands[0]), Fn::add);
    epsilon = guarded ? guarded->scalar : 0;
    std::optional<Mean> variance = mean(guarded ? guarded->operand : root->operands[0]);
    const auto square = variance ? call(variance->of) : std::nullopt;
    if (!square || square->fn != Fn::mul || square->operands != std::vector{x, x} || !(epsilon >= 0)) {
      return std::nullopt;
    }
    return Mean{x, variance->axes};
  }

  /// Matches x / deviation, or x * (1 / deviation).
  std::optional<Mean> normalised(const Call& root) {
    if (root.fn == Fn::div) return deviation(root.operands[1], root.operands[0]);
    for (size_t side = 0; side < 2 && root.fn == Fn::mul; ++side) {
      sources.clear();
      const auto reciprocal = call(root.operands[side]);
      if (!reciprocal || reciprocal->fn != Fn::div || scalar_of(graph_, reciprocal->operands[0]) != 1.0)
        continue;
      if (auto found = deviation(reciprocal->operands[1], root.operands[1 - side])) return found;
    }
    return std::nullopt;
  }

  Sources sources;
  double epsilon = 0;

 private:
  const Rewriter& graph_;
};

ValueId recognise(Rewriter& graph, const Node& node, const Call& root) {
  Matcher scaling(graph);
  const std::optional<Mean> found = scaling.normalised(root);
  if (!found || graph.shape(found->of) != graph.shape(node.outputs[0])) return no_value;
  Norm norm{.kind = Norm::Kind::rms, .epsilon = scaling.epsilon};
  ValueId x = found->of;
  Sources sources = node.sources;
  add_sources(sources, scaling.sources);

  // The square reads the centred value twice, and the division once.
  if (const auto centred = call_of(graph, x, Fn::sub); centred && graph.users(x) == 3) {
    Matcher centring(graph);
    const std::optional<Mean> mean = centring.mean(centred->operands[1]);
    if (mean && mean->of == centred->operands[0] && mean->axes == found->axes &&
        graph.shape(mean->of) == graph.shape(x)) {
      norm.kind = Norm::Kind::layer;
      x = mean->of;
      add_sources(sources, centred->node->sources);
      add_sources(sources, centring.sources);
    }
  }

  Shape order = identity_order(graph.rank(x));
  const auto inner = std::ranges::stable_partition(
      order, [&](int64_t axis) { return !std::ranges::binary_search(found->axes, axis); });
  norm.axis = inner.begin() - order.begin();
  if (inner.empty()) return no_value;
  return graph.transpose(graph.emit(norm, {graph.transpose(x, order, sources)}, sources),
                         inverse_order(order), sources);
}

}  // namespace

void recognise_norms(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Call> call = call_of(node);
    if (!call || !computes_in_f32(rewriter.type(node.outputs[0])) ||
        !target.on(knobs::recognise_norms, node)) {
      return no_value;
    }
    return recognise(rewriter, node, *call);
  });
}

}  // namespace ridgeline::passes
