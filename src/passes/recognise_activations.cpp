#include "passes/recognise_activations.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "passes/match.h"
#include "passes/pattern.h"

namespace ridgeline::passes {
namespace {

using Product = std::multiset<ValueId>;
/// The coefficient of each product of values.
using Polynomial = std::map<Product, double>;

/// Multiplies out sums and products. It stops at every value that has another user, such as x itself.
class Expansion {
 public:
  explicit Expansion(const Rewriter& graph) : graph_(graph) {}

  /// Nothing if `call` is no such arithmetic.
  std::optional<Polynomial> of_call(const Call& call) {
    const auto factor = scaled(graph_, call);
    const bool sums = call.fn == Fn::add || call.fn == Fn::sub;
    if ((!factor && !sums && call.fn != Fn::mul) || --budget_ < 0) return std::nullopt;
    Polynomial result = of_value(factor ? factor->operand : call.operands[0]);
    if (factor) {
      for (auto& [product, coefficient] : result) coefficient *= factor->scalar;
    } else if (sums) {
      for (const auto& [product, coefficient] : of_value(call.operands[1])) {
        result[product] += call.fn == Fn::add ? coefficient : -coefficient;
      }
    } else {
      result = times(result, of_value(call.operands[1]));
    }
    add_sources(sources, call.node->sources);
    return result;
  }

  Polynomial of_value(ValueId id) {
    if (const auto scalar = scalar_of(graph_, id)) return Polynomial{{Product{}, *scalar}};
    const auto call = graph_.users(id) == 1 ? call_of(graph_, id) : std::nullopt;
    return (call ? of_call(*call) : std::nullopt).value_or(Polynomial{{{id}, 1}});
  }

  /// Of the nodes that were multiplied out.
  Sources sources;

 private:
  static Polynomial times(const Polynomial& left, const Polynomial& right) {
    Polynomial result;
    for (const auto& [a, a_coefficient] : left) {
      for (const auto& [b, b_coefficient] : right) {
        Product product = a;
        product.insert(b.begin(), b.end());
        result[product] += a_coefficient * b_coefficient;
      }
    }
    return result;
  }

  const Rewriter& graph_;
  /// More nodes than any activation has. It keeps long sums from costing quadratic time.
  int budget_ = 12;
};

class Matcher {
 public:
  Matcher(Rewriter& graph, const Node& node) : graph_(graph), node_(node), expansion_(graph) {}

  ValueId run(const Call& call) {
    const std::optional<Polynomial> whole = expansion_.of_call(call);
    if (!whole || whole->size() > 2) return no_value;
    for (const auto& [product, coefficient] : *whole) {
      if (product.size() == 1 && is(*whole, {{product, 1.0 / 6}})) {
        if (const ValueId x = clipped_ramp(*product.begin()); x != no_value) return hard_sigmoid(x);
      }
      if (product.size() != 2) continue;
      // A gate is computed from x, but ids say nothing of order.
      const std::pair factors(*product.begin(), *product.rbegin());
      for (const auto& [x, gate] : {factors, std::pair(factors.second, factors.first)}) {
        if (const auto fn = gated_function(*whole, product, x, gate)) return emit(*fn, {x});
      }
    }
    return no_value;
  }

 private:
  /// Constants are written with few digits, or rounded to the model's type.
  bool is_near(double value, double exact) const {
    const DType type = graph_.type(node_.outputs[0]);
    const double slack = type == DType::bf16  ? 1e-2
                         : type == DType::f16 ? 2e-3
                         : type == DType::f32 ? 2e-5
                                              : 1e-12;
    return std::abs(value - exact) <= slack * std::abs(exact);
  }

  bool is(const Polynomial& given, const Polynomial& exact) const {
    return std::ranges::equal(given, exact, [&](const auto& a, const auto& b) {
      return a.first == b.first && is_near(a.second, b.second);
    });
  }

  std::optional<Call> private_call(ValueId id) {
    std::optional<Call> call = graph_.users(id) == 1 ? call_of(graph_, id) : std::nullopt;
    if (call) add_sources(gate_sources_, call->node->sources);
    return call;
  }

  /// Matches x + 3 held to [0, 6], and returns x.
  ValueId clipped_ramp(ValueId id) {
    using namespace pattern;
    const auto from_zero = [](const Pattern& x) {
      return sole(either(call(Fn::relu, {x}), call(Fn::max, {x, equals(0)})));
    };
    const auto to_six = [](const Pattern& x) { return sole(call(Fn::min, {x, equals(6)})); };
    ValueId x = no_value;
    const Pattern ramp = sole(call(Fn::add, {any(x), equals(3)}));
    Match match{graph_};
    if (!either(to_six(from_zero(ramp)), from_zero(to_six(ramp)))(match, id)) return no_value;
    add_sources(gate_sources_, match.sources);
    return x;
  }

  std::optional<Fn> gated_function(const Polynomial& whole, const Product& product, ValueId x, ValueId gate) {
    gate_sources_.clear();
    if (is(whole, {{product, 1.0 / 6}}) && clipped_ramp(gate) == x) return Fn::hard_swish;
    const std::optional<Call> call = private_call(gate);
    if (!call) return std::nullopt;
    const std::vector<ValueId>& operands = call->operands;
    if (is(whole, {{product, 1}}) && operands[0] == x) {
      if (call->fn == Fn::sigmoid) return Fn::silu;
      if (call->fn == Fn::hard_sigmoid && is_near(scalar_of(graph_, operands[1]).value_or(0), 1.0 / 6) &&
          scalar_of(graph_, operands[2]) == 0.5) {
        return Fn::hard_swish;
      }
    }
    if ((call->fn != Fn::erf && call->fn != Fn::tanh) || !is(whole, {{{x}, 0.5}, {product, 0.5}}))
      return std::nullopt;
    const Polynomial argument = expansion_.of_value(operands[0]);
    if (call->fn == Fn::erf && is(argument, {{{x}, 1 / std::numbers::sqrt2}})) return Fn::gelu;
    const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    if (call->fn == Fn::tanh && is(argument, {{{x}, slope}, {{x, x, x}, slope * 0.044715}}))
      return Fn::gelu_tanh;
    return std::nullopt;
  }

  ValueId hard_sigmoid(ValueId x) {
    const DType type = computes_in_f32(graph_.type(x)) ? DType::f32 : graph_.type(x);
    Pointwise op = Pointwise::apply(Fn::hard_sigmoid, {graph_.type(x), type, type});
    op.program.back().type = graph_.type(x);
    return finish(op, {x, graph_.add_scalar(1.0 / 6, type), graph_.add_scalar(0.5, type)});
  }

  ValueId emit(Fn fn, const std::vector<ValueId>& inputs) {
    return finish(Pointwise::apply(fn, {graph_.type(inputs[0])}), inputs);
  }

  ValueId finish(const Pointwise& op, const std::vector<ValueId>& inputs) {
    if (graph_.type(inputs[0]) != graph_.type(node_.outputs[0])) return no_value;
    Sources sources = gate_sources_;
    add_sources(sources, expansion_.sources);
    return graph_.reshape(graph_.emit(op, inputs, sources), graph_.shape(node_.outputs[0]), sources);
  }

  Rewriter& graph_;
  const Node& node_;
  Expansion expansion_;
  Sources gate_sources_;
};

}  // namespace

void recognise_activations(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Call> call = call_of(node);
    if (!call || !is_float(rewriter.type(node.outputs[0])) ||
        !target.on(knobs::recognise_activations, node)) {
      return no_value;
    }
    return Matcher(rewriter, node).run(*call);
  });
  for (Node& node : graph.nodes) {
    auto* pointwise = std::get_if<Pointwise>(&node.op);
    if (!pointwise || target.get(knobs::gelu, node) != "tanh") continue;
    for (Instruction& step : pointwise->program) step.fn = step.fn == Fn::gelu ? Fn::gelu_tanh : step.fn;
  }
}

}  // namespace ridgeline::passes
