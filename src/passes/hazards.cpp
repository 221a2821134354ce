#include "passes/hazards.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "passes/gemm_layers.h"
#include "passes/match.h"
#include "passes/target.h"

namespace ridgeline::passes {
namespace {

double largest_of(DType narrow) { return narrow == DType::f16 ? 65504 : 3.3895313892515355e38; }
/// Below this, digits are lost.
double smallest_normal_of(DType narrow) { return narrow == DType::f16 ? 0x1p-14 : 0x1p-126; }
/// Added to a score, a number this large is a mask, and leaves a 16-bit sum none of the score's digits.
constexpr double smallest_mask = 1e4;

/// Where a value goes without passing through a layer that changes its scale.
struct Destinations {
  bool integer = false;
  bool softmax = false;
  bool attention_mask = false;
  bool sum = false;

  void operator|=(const Destinations& other) {
    integer |= other.integer, softmax |= other.softmax, attention_mask |= other.attention_mask,
        sum |= other.sum;
  }
};

struct Mark {
  Hazard hazard = Hazard::none;
  /// Whether it passes to whatever is computed from the value. Otherwise it ends where ordinary data mixes
  /// in.
  bool dominates = false;
  /// Whether a Conv, MatMul or Attention that reads the value must be wide. One layer ends that, so that a
  /// single hazard cannot keep a whole network wide.
  bool widens_reader = false;
};

bool holds_floats(DType type) { return is_float(type) && !is_8_bit(type); }
bool is_whole_number(DType type) { return !is_float(type) && type != DType::boolean; }

/// Whether the node has a cast between such types.
bool casts(const Node& node, auto&& from, auto&& to) {
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  return pointwise && std::ranges::any_of(pointwise->program, [&](const Instruction& step) {
           return step.fn == Fn::cast && from(pointwise->program[step.operands[0]].type) && to(step.type);
         });
}

/// Levels are not exact integers: they stand for floats, which they round more coarsely than any narrow type.
bool quantises(const Graph& graph, const Node& node) {
  return node.op == Op(Pointwise::quantise(graph[node.inputs[0]].type, graph[node.outputs[0]].type));
}

/// The output of a control node that may get the elements of input `index`.
ValueId passed_to(const Node& node, size_t index) { return node.outputs[index % node.outputs.size()]; }

std::vector<Destinations> find_destinations(const Graph& graph) {
  std::vector<Destinations> all(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (is_control(node.op)) {
      for (size_t i = 0; i < node.inputs.size(); ++i) all[node.inputs[i]] |= all[passed_to(node, i)];
      continue;
    }
    Destinations passed;
    if (std::holds_alternative<Softmax>(node.op)) {
      passed.softmax = true;
    } else if (std::holds_alternative<Attention>(node.op)) {
      if (const ValueId mask = node.input(Attention::mask); mask != no_value) all[mask].attention_mask = true;
    } else if (const PrecisionRule rule = precision_rule(node.op); !rule.rescales) {
      if (holds_floats(graph[node.outputs[0]].type)) passed = all[node.outputs[0]];
      passed.integer |= casts(node, is_float, is_whole_number) && !quantises(graph, node);
      passed.sum = rule.sums || (passed.sum && is_view(node.op));
    }
    for (const ValueId id : node.inputs) {
      if (id != no_value) all[id] |= passed;
    }
  }
  return all;
}

/// For each value, whether it leads to floats that are rounded to the size of later products, as a voice's
/// durations are. Any error there may change the shape of the answer. What is only compared or ranked, as a
/// detector's scores are, does not count.
std::vector<bool> find_sizing_floats(const Graph& graph) {
  std::vector<bool> counts(graph.values.size()), sizing(graph.values.size());
  bool has_products_after = false;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    has_products_after = has_products_after || is_matrix_op(node.op);
    const auto any_output = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(node.outputs, [&](ValueId id) { return marks[id]; });
    };
    const bool is_count =
        any_output(counts) || (has_products_after && std::holds_alternative<ReadSizes>(node.op));
    const bool is_sizing = any_output(sizing) || (is_count && casts(node, is_float, is_whole_number));
    for (const ValueId id : node.inputs) {
      if (id == no_value) continue;
      if ((is_count || is_sizing) && is_whole_number(graph[id].type)) counts[id] = true;
      if (is_sizing && holds_floats(graph[id].type)) sizing[id] = true;
    }
  }
  return sizing;
}

class Finder {
 public:
  Finder(const Graph& graph, DType narrow, bool measured)
      : graph_(graph),
        narrow_(narrow),
        measured_(measured),
        destinations_(find_destinations(graph)),
        marks_(graph.values.size()) {}

  std::vector<Hazard> run() {
    for (const Node& node : graph_.nodes) {
      if (is_control(node.op)) {
        for (size_t i = 0; i < node.inputs.size(); ++i) {
          if (marks_[node.inputs[i]].hazard != Hazard::none)
            marks_[passed_to(node, i)] = marks_[node.inputs[i]];
        }
      } else if (main_as<Norm>(node.op) != nullptr) {
        if (node.outputs.size() > 1) marks_[node.outputs[1]] = inherited(node);
        if (reads_large_constant(node, Norm::residual))
          marks_[node.outputs[0]] = {Hazard::large_weights, true, true};
      } else if (holds_floats(graph_[node.outputs[0]].type) && !std::holds_alternative<Softmax>(node.op)) {
        marks_[node.outputs[0]] = is_matrix_op(node.op) ? of_matrix_op(node) : of_other_op(node);
      }
    }
    const std::vector<bool> sizing = find_sizing_floats(graph_);
    std::vector<Hazard> hazards;
    for (const Mark& mark : marks_)
      hazards.push_back(sizing[hazards.size()] ? Hazard::to_sizes : mark.hazard);
    return hazards;
  }

 private:
  /// The largest finite magnitude of a float constant, else 0.
  double magnitude(ValueId id) const {
    if (id == no_value || !graph_[id].constant || !holds_floats(graph_[id].type)) return 0;
    return graph_[id].constant->largest_finite();
  }
  bool is_large(ValueId id) const { return magnitude(id) > largest_of(narrow_); }
  bool is_small(ValueId id) const { return magnitude(id) > 0 && magnitude(id) < smallest_normal_of(narrow_); }
  /// Among the first `count` inputs.
  bool reads_large_constant(const Node& node, size_t count) const {
    return std::ranges::any_of(node.inputs | std::views::take(count),
                               [&](ValueId id) { return is_large(id); });
  }

  /// A value's mark, as its readers see it.
  Mark passed_on(ValueId id) const {
    const Hazard hazard = marks_[id].hazard;
    return measured_ && (hazard == Hazard::large_weights || hazard == Hazard::small_weights) ? Mark{}
                                                                                             : marks_[id];
  }

  Mark of_matrix_op(const Node& node) const {
    const size_t count =
        std::holds_alternative<Attention>(node.op) ? size_t{Attention::mask} : node.inputs.size();
    const double weight = largest_weight(graph_, node);
    if (reads_large_constant(node, count) || weight > largest_of(narrow_))
      return {Hazard::large_weights, true, true};
    // Beside a residual, what such weights add is too small to matter.
    if (weight > 0 && weight < smallest_normal_of(narrow_) && node.input(Conv::residual) == no_value) {
      return {Hazard::small_weights, false, true};
    }
    for (const ValueId id : node.inputs | std::views::take(count)) {
      if (id != no_value && passed_on(id).widens_reader) return {marks_[id].hazard};
    }
    return destinations_[node.outputs[0]].integer ? Mark{Hazard::to_integers} : Mark{};
  }

  Mark of_other_op(const Node& node) const {
    const Destinations& goes = destinations_[node.outputs[0]];
    const std::optional<Call> call = call_of(node);
    const auto is = [&](Fn fn) { return call && call->fn == fn; };
    const auto any_input = [&](auto&& test) { return std::ranges::any_of(node.inputs, test); };

    const PrecisionRule rule = precision_rule(node.op);
    double largest = std::isfinite(rule.fill) ? std::abs(rule.fill) : 0;
    for (const ValueId id : node.inputs) largest = std::max(largest, magnitude(id));
    if (is(Fn::div) && is_large(call->operands[1])) return {Hazard::small_constant, false, true};
    if ((goes.softmax || goes.attention_mask) && largest >= smallest_mask && !is(Fn::div))
      return {Hazard::mask, true, true};
    // A clip's far bounds never become its result.
    if (largest > largest_of(narrow_) && !is(Fn::min) && !is(Fn::max)) {
      return {Hazard::large_constant, true, true};
    }
    if (any_input([&](ValueId id) { return is_small(id); })) {
      if (is(Fn::add) || is(Fn::max)) return stronger(inherited(node), Hazard::epsilon);
      if (is(Fn::div) && is_small(call->operands[1])) return {Hazard::large_constant, true, true};
      if (is(Fn::mul) || std::holds_alternative<Gather>(node.op))
        return {Hazard::small_constant, false, true};
    }
    // Both narrow types hold every 8-bit integer.
    if (casts(node, [](DType from) { return is_whole_number(from) && size_of(from) > 1; }, is_float)) {
      return {Hazard::from_integers, false, true};
    }
    const Mark mark = call && traits_of(call->fn).is(FnTraits::bounded) ? Mark{} : inherited(node);
    if (goes.attention_mask) return stronger(mark, Hazard::mask);
    if (goes.integer) return stronger(mark, Hazard::to_integers);
    const bool grows = is(Fn::exp) || is(Fn::pow) || (is(Fn::mul) && call->operands[0] == call->operands[1]);
    return (grows && goes.sum) || rule.grows ? stronger(mark, Hazard::sum) : mark;
  }

  static Mark stronger(const Mark& mark, Hazard otherwise) {
    return mark.hazard == Hazard::none ? Mark{otherwise} : mark;
  }

  Mark inherited(const Node& node) const {
    std::optional<Mark> weakest;
    for (const ValueId id : node.inputs) {
      if (id == no_value || graph_[id].constant || !holds_floats(graph_[id].type)) continue;
      const Mark mark = passed_on(id);
      if (mark.dominates) return mark;
      if (!weakest || mark.hazard == Hazard::none || (weakest->widens_reader && !mark.widens_reader)) {
        weakest = mark;
      }
    }
    return weakest.value_or(Mark{});
  }

  const Graph& graph_;
  DType narrow_;
  bool measured_;
  std::vector<Destinations> destinations_;
  std::vector<Mark> marks_;
};

}  // namespace

std::vector<Hazard> find_hazards(const Graph& graph, DType narrow, bool measured) {
  return Finder(graph, narrow, measured).run();
}

std::string explain(Hazard hazard, Precision narrow) {
  const std::string_view type = name_of(narrow);
  switch (hazard) {
    case Hazard::none: break;
    case Hazard::large_weights: return fmt::format("weights too large for {} feed these values", type);
    case Hazard::small_weights:
      return fmt::format("weights so small that {} would lose them feed these values", type);
    case Hazard::large_constant:
      return fmt::format("a constant takes these values past the range of {}", type);
    case Hazard::small_constant: return fmt::format("a constant makes these values too small for {}", type);
    case Hazard::mask: return fmt::format("a softmax's mask would overflow {} or swallow the scores", type);
    case Hazard::from_integers:
      return fmt::format("these values come from integers, which {} would round", type);
    case Hazard::to_integers: return fmt::format("these values become integers, which {} could change", type);
    case Hazard::to_sizes: return fmt::format("these values decide a size, which {} could change", type);
    case Hazard::sum: return fmt::format("squares and sums can overflow {} or lose their small terms", type);
    case Hazard::epsilon: return fmt::format("an epsilon would vanish in {}", type);
  }
  return "";
}

bool fits(const Constant& constant, DType narrow) { return constant.largest_finite() <= largest_of(narrow); }

bool vanishes(const Constant& constant, DType narrow) {
  return constant.largest_finite() > 0 && constant.largest_finite() < smallest_normal_of(narrow);
}

}  // namespace ridgeline::passes
