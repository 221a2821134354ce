#include "builder/risks.h"

#include <algorithm>

#include "knobs/route_text.h"

namespace ridgeline {
namespace {

Route changing_part(const Route& route) {
  Route part;
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob->numerics == Knob::Numerics::changes)
      part = part.with(*setting.knob, setting.value, setting.glob);
  }
  return part;
}

/// Whether a small change of a float that it reads can make its result jump.
bool steps(const Op& op) {
  if (const auto* reduce = std::get_if<Reduce>(&op))
    return reduce->kind == Reduce::Kind::arg_max || reduce->kind == Reduce::Kind::arg_min;
  const auto* pointwise = std::get_if<Pointwise>(&op);
  if (pointwise == nullptr) return std::holds_alternative<Top>(op) || std::holds_alternative<Suppress>(op);
  return std::ranges::any_of(pointwise->program, [&](const Instruction& step) {
    if (step.operands.empty() || !is_float(pointwise->program[step.operands[0]].type)) return false;
    return step.fn == Fn::floor || step.fn == Fn::ceil || step.fn == Fn::round || step.fn == Fn::sign ||
           (!is_float(step.type) && step.fn != Fn::is_nan);
  });
}

std::vector<Response> responses_of(const Graph& graph) {
  using enum Response;
  std::vector<Response> kinds(graph.values.size());
  Response of_sizes = exact;
  for (const Node& node : graph.nodes) {
    Response kind = exact;
    for (const ValueId id : node.inputs) kind = id == no_value ? kind : std::max(kind, kinds[id]);
    if (std::holds_alternative<ReadSizes>(node.op)) of_sizes = std::max(of_sizes, kind);
    // A size or a branch that has jumped shows in all that follows it.
    kind = std::max(kind, of_sizes);
    if (kind == smooth && steps(node.op)) kind = stepped;
    const bool rounds = !is_view(node.op) && !is_control(node.op) && is_float(graph[node.outputs[0]].type);
    for (const ValueId id : node.outputs) kinds[id] = std::max(kind, rounds ? smooth : exact);
  }
  std::vector<Response> outputs;
  for (const Port& port : graph.outputs) outputs.push_back(kinds[port.value]);
  return outputs;
}

}  // namespace

bool changes_numerics(const Route& route) { return changing_part(route) != Route(); }

bool is_all_fp32(const Plan& plan) {
  return std::ranges::count(plan.layers, Precision::fp32, &Plan::Layer::precision) == std::ssize(plan.layers);
}

Risks::Risks(Builder& builder) : builder_(builder), responses_(responses_of(builder.graph())) {}

Hash Risks::fingerprint(const Route& route, const Findings& findings) {
  // An error budget's choices depend on the clock, so the route alone does not say which engine it gives.
  if (findings.fitted()) return builder_.fingerprint(builder_.plan(route, {}, findings));
  const std::string key = route_text(route);
  if (const auto found = fingerprints_.find(key); found != fingerprints_.end()) return found->second;
  return fingerprints_[key] = builder_.fingerprint(builder_.plan(route, {}, findings));
}

Risk Risks::of(const Plan& plan) {
  if (plan.route == Route()) return Risk::none;
  // Among narrow floats or 8 bits, even the order of rounding shows.
  if (!is_all_fp32(plan)) return plan.findings.fitted() ? Risk::fitting : Risk::rounding;
  // A knob may have found nothing to act on.
  const bool same = fingerprint(changing_part(plan.route), plan.findings) == fingerprint({}, {});
  if (same) return Risk::none;
  return plan.findings.fitted() ? Risk::fitting : Risk::rounding;
}

}  // namespace ridgeline
