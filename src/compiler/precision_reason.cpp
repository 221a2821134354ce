#include "compiler/precision_reason.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "passes/match.h"
#include "passes/target.h"

namespace ridgeline::compiler {
namespace {

/// The setting with a glob that gives one of the layer's nodes `precision`, or null.
const Route::Setting* pin_of(const Route& route, const Node& node, Precision precision) {
  for (const std::string& name : node.sources) {
    for (const Route::Setting& setting : std::views::reverse(route.settings())) {
      if (setting.knob != &knobs::precision || setting.glob.empty() || !glob_matches(setting.glob, name))
        continue;
      if (setting.value == name_of(precision)) return &setting;
      break;
    }
  }
  return nullptr;
}

std::vector<std::string> reasons_kept_wide(const Plan& plan, const Node& node) {
  std::vector<std::string> reasons;
  for (const KeptWide& wide : plan.kept_wide) {
    if (std::ranges::find_first_of(wide.sources, node.sources) != wide.sources.end())
      reasons.push_back(wide.reason);
  }
  return reasons;
}

/// As settings of a route, or "".
std::string form_of(const Plan& plan, const Node& node) {
  std::vector<std::string> settings;
  for (const LayerSetting& form : plan.findings.forms) {
    if (is_matrix_op(node.op) && std::ranges::count(form.sources, node.sources[0]) > 0)
      settings.push_back(fmt::format("-{}={}", form.knob, form.value));
  }
  return fmt::to_string(fmt::join(settings, " "));
}

}  // namespace

PrecisionReason precision_reason(const Plan& plan, const Graph& graph, const Node& node) {
  if (passes::is_copy(node)) return {"copy", "a copy, in the type that its readers take"};
  const Precision asked = passes::Target(plan.route, plan.device).asked_precision(node.sources).precision;
  const bool in_8_bits = is_8_bit(node.precision);
  if (const std::string form = form_of(plan, node); !form.empty())
    return {"form", fmt::format("the error budget chose {}", form)};
  if (const auto* packed = main_as<PackedMatMul>(node.op);
      packed != nullptr && !(in_8_bits && is_8_bit(asked))) {
    if (is_8_bit(asked))
      return {"route", fmt::format("its {}-bit weights are quickest with floats for inputs", packed->bits)};
    if (passes::Target(plan.route, plan.device, plan.findings).weight_bits(node.sources) == packed->bits)
      return {"route", fmt::format("the route asks for {}-bit weights", packed->bits)};
    return {"model", fmt::format("the model's own {}-bit weights", packed->bits)};
  }
  if (in_8_bits && node.precision != asked) return {"model", "the model's own Q/DQ nodes"};
  if (std::holds_alternative<Pointwise>(node.op) && is_8_bit(graph[node.outputs[0]].type) &&
      is_8_bit(asked)) {
    return {"copy", fmt::format("it quantises what an {} layer reads", name_of(asked))};
  }
  const std::optional<size_t> scales = output_scales_index(node.op);
  const bool writes_levels = scales && node.input(*scales) != no_value;
  if (!in_8_bits && !is_8_bit(asked) && !writes_levels &&
      std::ranges::none_of(node.outputs, [&](ValueId id) { return computes_in_f32(graph[id].type); })) {
    return {"exact",
            fmt::format("it gives {}, which is never narrowed", name_of(graph[node.outputs[0]].type))};
  }
  for (const KeptWide& layer : plan.findings.spared) {
    if (is_matrix_op(node.op) && std::ranges::count(layer.sources, node.sources[0]) > 0)
      return {"spared", layer.reason};
  }
  if (const auto reasons = reasons_kept_wide(plan, node);
      !reasons.empty() && (node.precision == Precision::fp32 || (is_8_bit(asked) && !in_8_bits))) {
    return {"kept_wide", fmt::format("kept wide: {}", fmt::join(reasons, "; "))};
  }
  if (const Route::Setting* pin = pin_of(plan.route, node, asked);
      pin != nullptr && node.precision == asked) {
    return {"pinned", fmt::format("pinned by -precision@{}={}", pin->glob, pin->value)};
  }
  if (is_8_bit(asked) && !in_8_bits)
    return {"route", fmt::format("{} is only for convolutions and matmuls", name_of(asked))};
  if (asked == Precision::fp32 || (passes::is_16_bit(node.precision) && node.precision != asked)) {
    return {"model", "the model's own type"};
  }
  if (node.precision == asked) return {"route", fmt::format("the route asks for {}", name_of(asked))};
  if (asked == Precision::tf32) return {"route", "tf32 is only for convolutions, matmuls and attention"};
  return {"exact", "it shares a kernel with work that is not narrowed"};
}

}  // namespace ridgeline::compiler
