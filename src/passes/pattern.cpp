#include "passes/pattern.h"

namespace ridgeline::passes::pattern {
namespace {

/// An attempt that fails leaves no sources behind.
bool attempt(Match& match, const auto& succeeds) {
  const size_t before = match.sources.size();
  if (succeeds()) return true;
  match.sources.resize(before);
  return false;
}

}  // namespace

Pattern any(ValueId& bound) {
  return [&bound](Match& /*match*/, ValueId id) {
    bound = id;
    return true;
  };
}

Pattern same(const ValueId& bound) {
  return [&bound](Match& /*match*/, ValueId id) { return id == bound; };
}

Pattern scalar(double& bound) {
  return [&bound](Match& match, ValueId id) {
    const std::optional<double> found = scalar_of(match.graph, id);
    bound = found.value_or(bound);
    return found.has_value();
  };
}

Pattern equals(double value) {
  return [value](Match& match, ValueId id) { return scalar_of(match.graph, id) == value; };
}

bool matches(Match& match, const Node& node, Fn fn, const std::vector<Pattern>& operands) {
  std::optional<Call> found = call_of(node);
  if (!found || found->fn != fn) return false;
  const auto in_order = [&] {
    return attempt(match, [&] {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (!operands[i](match, found->operands[i])) return false;
      }
      return true;
    });
  };
  if (in_order()) return true;
  if (!traits_of(fn).is(FnTraits::commutes)) return false;
  std::swap(found->operands[0], found->operands[1]);
  return in_order();
}

Pattern call(Fn fn, std::vector<Pattern> operands) {
  return [fn, operands = std::move(operands)](Match& match, ValueId id) {
    const Node* node = match.graph.producer(id);
    return node != nullptr && matches(match, *node, fn, operands);
  };
}

Pattern times(Pattern operand, double& factor) {
  return [operand = std::move(operand), &factor](Match& match, ValueId id) {
    const std::optional<WithScalar> found = scaled(match.graph, call_of(match.graph, id));
    if (found) factor = found->scalar;
    return found && operand(match, found->operand);
  };
}

Pattern sole(Pattern pattern) {
  return [pattern = std::move(pattern)](Match& match, ValueId id) {
    const Node* node = match.graph.producer(id);
    return node != nullptr && match.graph.users(id) == 1 && attempt(match, [&] {
             add_sources(match.sources, node->sources);
             return pattern(match, id);
           });
  };
}

Pattern either(Pattern first, Pattern second) {
  return [first = std::move(first), second = std::move(second)](Match& match, ValueId id) {
    return attempt(match, [&] { return first(match, id); }) || second(match, id);
  };
}

Pattern where(Pattern pattern, std::function<bool(ValueId)> holds) {
  return [pattern = std::move(pattern), holds = std::move(holds)](Match& match, ValueId id) {
    return attempt(match, [&] { return pattern(match, id) && holds(id); });
  };
}

}  // namespace ridgeline::passes::pattern
