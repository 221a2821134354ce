#include "passes/recognise_norms.h"

#include <algorithm>
#include <cmath>

#include "base/strides.h"
#include "passes/match.h"
#include "passes/pattern.h"

namespace ridgeline::passes {
namespace {

using namespace pattern;

/// Matches the mean of `of`, or its sum divided by the count.
class Mean {
 public:
  explicit Mean(const Rewriter& graph) : graph_(graph) {}

  Pattern of(const Pattern& of) {
    const auto reduction = [&](Reduce::Kind kind) {
      return where(sole(made_by(reduce_, of)), [this, kind](ValueId id) {
        const Size count = graph_.count(graph_.producer(id)->inputs[0]) / graph_.count(id);
        count_ = count.is_fixed() ? static_cast<double>(count) : 0;
        return reduce_->kind == kind;
      });
    };
    const auto is_by_count = [this](ValueId /*id*/) { return std::abs(factor_ * count_ - 1) < 1e-6; };
    return either(reduction(Reduce::Kind::mean),
                  where(sole(times(reduction(Reduce::Kind::sum), factor_)), is_by_count));
  }
  const Shape& axes() const { return reduce_->axes; }

 private:
  const Rewriter& graph_;
  const Reduce* reduce_ = nullptr;
  double factor_ = 0, count_ = 0;
};

ValueId recognise(Rewriter& graph, const Node& node) {
  // Most nodes are not worth making the patterns for.
  if (const std::optional<Call> last = call_of(node); !last || (last->fn != Fn::div && last->fn != Fn::mul))
    return no_value;
  ValueId x = no_value;
  Norm norm{.kind = Norm::Kind::rms};
  Mean variance(graph);
  const Pattern squares = variance.of(sole(call(Fn::mul, {same(x), same(x)})));
  const Pattern unguarded = where(squares, [&](ValueId /*id*/) {
    norm.epsilon = 0;
    return true;
  });
  const Pattern deviation =
      sole(call(Fn::sqrt, {either(sole(call(Fn::add, {squares, scalar(norm.epsilon)})), unguarded)}));
  Match match{graph, node.sources};
  if (!matches(match, node, Fn::div, {any(x), deviation}) &&
      !matches(match, node, Fn::mul, {any(x), sole(call(Fn::div, {equals(1), deviation}))})) {
    return no_value;
  }
  if (!(norm.epsilon >= 0) || graph.shape(x) != graph.shape(node.outputs[0])) return no_value;

  // The square reads the centred value twice, and the division once.
  ValueId uncentred = no_value;
  Mean mean(graph);
  Match centring{graph};
  if (graph.users(x) == 3 && call(Fn::sub, {any(uncentred), mean.of(same(uncentred))})(centring, x) &&
      mean.axes() == variance.axes() && graph.shape(uncentred) == graph.shape(x)) {
    norm.kind = Norm::Kind::layer;
    add_sources(match.sources, graph.producer(x)->sources);
    add_sources(match.sources, centring.sources);
    x = uncentred;
  }

  const Sources& sources = match.sources;
  Shape order = identity_order(graph.rank(x));
  const auto inner = std::ranges::stable_partition(
      order, [&](int64_t axis) { return !std::ranges::binary_search(variance.axes(), axis); });
  norm.axis = inner.begin() - order.begin();
  if (inner.empty()) return no_value;
  return graph.transpose(graph.emit(norm, {graph.transpose(x, order, sources)}, sources),
                         inverse_order(order), sources);
}

}  // namespace

void recognise_norms(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Call> root = call_of(node);
    if (!root || (root->fn != Fn::div && root->fn != Fn::mul) ||
        !computes_in_f32(rewriter.type(node.outputs[0])) || !target.on(knobs::recognise_norms, node)) {
      return no_value;
    }
    return recognise(rewriter, node);
  });
}

}  // namespace ridgeline::passes
