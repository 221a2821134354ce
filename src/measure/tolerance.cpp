#include "measure/tolerance.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace ridgeline {
namespace {

struct Term {
  /// Nothing for the outputs that no other term names.
  std::optional<std::string> output;
  Metric metric;
  double limit;
};

double parse_limit(std::string_view text) {
  double limit = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), limit);
  if (error != std::errc() || end != text.end() || !(limit >= 0)) {
    throw UserError("'{}' is not a tolerance. Give 0, a positive number or inf, as X or OUTPUT:METRIC=X",
                    text);
  }
  return limit;
}

/// An output's name may hold ':' and '=', but a metric and a number may not, so this reads from the right.
Term parse_term(std::string_view text, Metric metric, const std::vector<std::string>& outputs) {
  const size_t equals = text.rfind('=');
  const double limit = parse_limit(text.substr(equals + 1));
  if (equals == std::string_view::npos) return {std::nullopt, metric, limit};

  const auto is_output = [&](std::string_view name) { return std::ranges::count(outputs, name) > 0; };
  const auto is_metric = [](std::string_view name) {
    return std::ranges::count(names_of(Metric{}), name) > 0;
  };
  const std::string_view subject = text.substr(0, equals);
  const size_t colon = subject.rfind(':');
  const std::string_view name = subject.substr(0, colon);
  const std::string_view suffix = subject.substr(colon + 1);
  const bool output_and_suffix = colon != std::string_view::npos && is_output(name);

  if (output_and_suffix && (is_metric(suffix) || !is_output(subject))) {
    return {std::string(name), metric_named(suffix), limit};
  }
  if (is_output(subject)) return {std::string(subject), metric, limit};
  if (is_metric(subject)) return {std::nullopt, metric_named(subject), limit};
  const std::string_view unknown = is_metric(suffix) ? name : subject;
  throw UserError("the model has no output '{}'. Did you mean '{}'? Its outputs are '{}'", unknown,
                  nearest_name(unknown, outputs), fmt::join(outputs, "', '"));
}

}  // namespace

std::vector<Tolerance> parse_tolerances(const std::vector<std::string>& texts, Metric metric,
                                        const std::vector<std::string>& outputs) {
  std::vector<Term> terms;
  for (const std::string& text : texts) {
    try {
      Term term = parse_term(text, metric, outputs);
      if (term.output && term.metric == Metric::custom) {
        throw UserError("a custom loss is of all the outputs together, so its tolerance names none");
      }
      const auto same = [&](const Term& other) {
        return other.output == term.output && other.metric == term.metric;
      };
      if (std::ranges::any_of(terms, same)) throw UserError("an earlier --tolerance sets the same; give one");
      terms.push_back(std::move(term));
    } catch (const UserError& error) {
      throw UserError("--tolerance {}: {}", text, error.what());
    }
  }

  std::vector<Tolerance> tolerances;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = outputs[i];
    const bool named = std::ranges::any_of(terms, [&](const Term& term) { return term.output == name; });
    const size_t before = tolerances.size();
    for (const Term& term : terms) {
      if (term.metric == Metric::custom || (named ? term.output == name : !term.output))
        tolerances.push_back({i, name, term.metric, term.limit});
    }
    if (tolerances.size() == before) {
      throw UserError(
          "output '{0}' has no tolerance. Add --tolerance X for all the other outputs, or --tolerance "
          "'{0}:{1}=X' for this one; inf leaves it unchecked",
          name, name_of(metric));
    }
  }
  return tolerances;
}

void fail_unlabelled(const Tolerance& tolerance) {
  throw UserError(
      "the accuracy of output '{0}' needs labels, and no sample has any for it. Add an integer array "
      "'{0}:labels' to the "
      "samples, or judge that output by another metric, such as top1",
      tolerance.name);
}

std::string shape_reason(const Tolerance& tolerance, double loss, const std::string& shape_difference) {
  if (shape_difference.empty() || !std::isinf(loss) || loss <= tolerance.limit) return {};
  return fmt::format(
      "the number of rows differs: output '{}' is {}. {}", tolerance.name, shape_difference,
      tolerance.metric == Metric::boxes
          ? "Only rows that go with boxes can be matched, each box as two finite corners, the low one first"
          : "If they are detections, tune or verify with --metric boxes");
}

}  // namespace ridgeline
