#include "cli/describe.h"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "accuracy/bound.h"
#include "cli/options.h"
#include "knobs/route_text.h"
#include "ops/op_json.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

json values_json(const Graph& graph, const std::vector<ValueId>& ids) {
  json list = json::array();
  for (const ValueId id : ids) {
    if (id == no_value) {
      list.push_back(nullptr);
      continue;
    }
    const Value& value = graph[id];
    list.push_back({{"name", value.name},
                    {"type", name_of(value.type)},
                    {"shape", value.shape},
                    {"layout", layout_name(value)},
                    {"strides", value.layout.strides},
                    {"constant", value.constant.has_value()}});
  }
  return list;
}

void add_evidence(std::vector<std::vector<std::string>>& rows, const Evidence& evidence) {
  for (const Evidence::Loss& loss : evidence.losses) {
    rows.push_back(
        {"loss",
         fmt::format("{:.3g} {} on {}, over {} {}sample{}{}", loss.loss, loss.metric,
                     loss.output.empty() ? "all outputs" : fmt::format("'{}'", loss.output), evidence.samples,
                     evidence.random_samples ? "random " : "", evidence.samples == 1 ? "" : "s",
                     std::isinf(loss.tolerance) ? "" : fmt::format(" (tolerance {})", loss.tolerance))});
    if (loss.held_out) {
      const bool bounded = evidence.coverage.has_value();
      rows.push_back({"", fmt::format("{}{:.3g} at worst on the samples held out of any fit",
                                      bounded ? "as a bound for new inputs; " : "", *loss.held_out)});
    }
  }
  rows.push_back({"new inputs", evidence.coverage
                                    ? coverage_text(*evidence.coverage, evidence.random_samples)
                                    : "No share of them is promised. 'ridgeline tune' bounds their loss."});
  if (evidence.latency_ms) rows.push_back({"latency", fmt::format("{:.4g} ms", *evidence.latency_ms)});
  if (evidence.default_latency_ms) {
    rows.push_back({"default route", fmt::format("{:.4g} ms", *evidence.default_latency_ms)});
  }
}

void add_flexibility(std::vector<std::vector<std::string>>& rows, const StoredFlexible& engine) {
  const ShapeRange& range = engine.range;
  if (range.least != range.most) {
    rows.push_back({"shapes", fmt::format("{} to {}", shapes_text(range.least), shapes_text(range.most))});
    for (const Plan& plan : engine.plans) {
      rows.push_back({"", fmt::format("{} has a plan, whose loss was {}checked", shapes_text(plan.shapes),
                                      plan.evidence ? "" : "not ")});
    }
    rows.push_back({"", "others are planned when they come, and their loss is not checked"});
  }
  if (engine.staged)
    rows.push_back({"stages", "its work depends on the values of its inputs, so it is planned as it runs"});
  for (const auto& [node, type] : engine.model->host_nodes())
    rows.push_back({"on the host", fmt::format("{} ({})", node, type)});
}

}  // namespace

std::string layout_name(const Value& value) {
  if (value.layout.block != 0) return fmt::format("blocked-{}", value.layout.block);
  if (is_row_major(value.shape, value.layout)) return "row-major";
  return is_channels_last(value.shape, value.layout) ? "channels-last" : "strided";
}

std::string value_text(const Value& value) {
  const std::string layout = layout_name(value);
  return fmt::format("{} {}{}", name_of(value.type), shape_text(value.shape),
                     layout == "row-major" ? "" : ' ' + layout);
}

std::string signature_text(const Graph& graph, const Node& node) {
  const auto texts = [&](const std::vector<ValueId>& ids) {
    std::vector<std::string> result;
    for (const ValueId id : ids) {
      if (id != no_value) result.push_back(value_text(graph[id]));
    }
    return result;
  };
  return fmt::format("{} -> {}", fmt::join(texts(node.inputs), ", "), fmt::join(texts(node.outputs), ", "));
}

json layer_json(const Graph& graph, const Node& node) {
  json attributes = op_to_json(node.op);
  attributes.erase("op");
  return {{"name", node.name},
          {"op", op_name(node.op)},
          {"attributes", attributes},
          {"precision", name_of(node.precision)},
          {"nodes", node.sources},
          {"inputs", values_json(graph, node.inputs)},
          {"outputs", values_json(graph, node.outputs)}};
}

json summary_json(const Plan& plan) {
  json summary = plan_to_json(plan);
  summary["knobs"] = summary["route"];
  summary["route"] = route_text(plan.route);
  if (!plan.evidence) summary["evidence"] = nullptr;
  for (const char* key : {"format", "version", "layers"}) summary.erase(key);
  return summary;
}

json flexible_json(const StoredFlexible& engine) {
  json plans = json::array();
  for (const Plan& plan : engine.plans) {
    const json summary = summary_json(plan);
    plans.push_back(
        {{"shapes", plan.shapes}, {"route", summary["route"]}, {"evidence", summary["evidence"]}});
  }
  return {{"min_shapes", engine.range.least},
          {"max_shapes", engine.range.most},
          {"plans", plans},
          {"staged", engine.staged},
          {"host_nodes", engine.model->host_nodes()}};
}

void print_summary(const Plan& plan, const StoredFlexible* flexible) {
  const std::string route = route_text(plan.route);
  std::vector<std::vector<std::string>> rows{{"device", device_text(plan.device)},
                                             {"route", route.empty() ? "the default" : route}};
  if (plan.constraints != Constraints{}) {
    rows.push_back({"constraints", fmt::format("workspace of {}{}", size_text(plan.constraints.workspace),
                                               plan.constraints.deterministic ? ", deterministic" : "")});
  }
  if (plan.evidence) add_evidence(rows, *plan.evidence);
  if (flexible != nullptr) add_flexibility(rows, *flexible);
  for (const KeptWide& wide : plan.kept_wide) {
    rows.push_back({"kept wide", wide.reason + ':'});
    for (const std::string& node : wide.sources) rows.push_back({"", "  " + node});
  }
  if (!plan.findings.spared.empty()) rows.push_back({"spared", "by the error budget:"});
  for (const KeptWide& layer : plan.findings.spared)
    rows.push_back({"", fmt::format("  {}: {}", layer.sources[0], layer.reason)});
  Output::table(rows);
}

}  // namespace ridgeline::cli
