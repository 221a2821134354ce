#include "compiler/describe.h"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/model_inputs.h"
#include "knobs/route_text.h"
#include "measure/bound.h"
#include "ops/op_json.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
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
                    {"shape", value.shape.typical()},
                    {"layout", layout_name(value)},
                    {"strides", value.layout.strides.typical()},
                    {"constant", value.constant.has_value()}});
  }
  return list;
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

json flexible_json(const Flexibility& engine) {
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
          {"keeps_model", engine.keeps_model},
          {"host_nodes", json::object()}};
}

}  // namespace ridgeline::compiler
