#include "ir/print.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "ops/activation.h"
#include "ops/fusions/fused_gemm.h"
#include "ops/fusions/fused_loop.h"
#include "ops/fusions/fused_norm.h"
#include "ops/fusions/fused_stem.h"
#include "ops/fusions/gemm_chain.h"
#include "ops/op_json.h"

namespace ridgeline {
namespace {

std::string calls_of(const Pointwise& pointwise) {
  std::vector<std::string_view> calls;
  for (const Instruction& step : pointwise.program) {
    if (!step.operands.empty()) calls.push_back(name_of(step.fn));
  }
  return fmt::format("{}", fmt::join(calls, ","));
}

std::string values_text(const Graph& graph, const std::vector<ValueId>& ids) {
  std::string text;
  for (const ValueId id : ids) {
    if (id == no_value) continue;
    const Value& value = graph[id];
    text += fmt::format(" {}{}:{}[{}]({}{})", value.constant ? "c" : "%", id, name_of(value.type),
                        fmt::join(value.shape, ","), fmt::join(value.layout.strides, ","),
                        value.layout.block != 0 ? " blocked" : "");
  }
  return text;
}

}  // namespace

std::string summary_of(const Node& node) {
  std::string text(op_name(node.op));
  const auto note = [&](bool present, std::string_view word) {
    text += present ? fmt::format("+{}", word) : "";
  };
  const auto has = [&](size_t input) { return node.input(input) != no_value; };
  if (const auto* pointwise = std::get_if<Pointwise>(&node.op)) {
    const std::string calls = calls_of(*pointwise);
    text = calls.empty() ? "copy" : fmt::format("pointwise({})", calls);
    if (node.outputs.size() > 1) text += fmt::format("x{}", node.outputs.size());
  } else if (const auto* attention = main_as<Attention>(node.op)) {
    note(attention->causal, "causal");
    note(attention->behind != Attention::unbounded || attention->ahead != Attention::unbounded, "window");
    note(attention->cap > 0, "cap");
    note(has(Attention::mask), "mask");
  } else if (const std::optional<FusedNorm> fused = FusedNorm::of(node.op)) {
    if (fused->norm.kind == Norm::Kind::rms) text = "rms_norm";
    note(has(Norm::residual), "residual");
    note(fused->keep_sum, "sum");
  } else if (std::holds_alternative<GroupNorm>(node.op)) {
    note(has(GroupNorm::residual), "residual");
  } else if (is_fused_loop(node.op) || FusedGemm::of(node.op) || FusedStem::of(node.op) ||
             GemmChain::of(node.op)) {
    std::vector<std::string> steps;
    for (const Composite::Step& step : std::get<Composite>(node.op).body) {
      const auto* calls = std::get_if<Pointwise>(&step.op);
      if (!is_view(step.op)) steps.push_back(calls != nullptr ? calls_of(*calls) : summary_of({step.op}));
    }
    std::erase(steps, "");
    text = fmt::format("{}({})", text, fmt::join(steps, " "));
    return node.outputs.size() > 1 ? fmt::format("{}x{}", text, node.outputs.size()) : text;
  } else if (quantised_of(node.op) != nullptr) {
    note(has(Conv::bias), "bias");
    note(has(Conv::residual), "residual");
  } else {
    return text;
  }
  if (const Pointwise* epilogue = epilogue_of(node.op); epilogue != nullptr && !epilogue->program.empty()) {
    const std::optional<Activation> activation = Activation::of(*epilogue);
    note(true,
         activation ? std::string(name_of(activation->kind)) : fmt::format("({})", calls_of(*epilogue)));
  }
  return text;
}

std::string graph_text(const Graph& graph) {
  std::string text;
  for (const Port& port : graph.inputs)
    text += fmt::format("input {} ->{}\n", printable(port.name), values_text(graph, {port.value}));
  for (const Node& node : graph.nodes) {
    const std::string attributes = std::holds_alternative<Pointwise>(node.op) ? "" : ' ' + op_text(node.op);
    text += printable(fmt::format("{} {}{} ->{}{} # {}", summary_of(node), name_of(node.precision),
                                  values_text(graph, node.inputs), values_text(graph, node.outputs),
                                  attributes, fmt::join(node.sources, ", "))) +
            '\n';
  }
  for (const Port& port : graph.outputs)
    text += fmt::format("output {} <-{}\n", printable(port.name), values_text(graph, {port.value}));
  return text;
}

}  // namespace ridgeline
