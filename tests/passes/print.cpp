#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "check.h"
#include "ir/op_json.h"

namespace ridgeline::test {
namespace {

std::string summary_of(const Node& node) {
  std::string text(op_name(node.op));
  const auto note = [&](bool present, std::string_view word) {
    text += present ? fmt::format("+{}", word) : "";
  };
  const auto epilogue = [&](const Activation& activation) {
    note(node.input(Conv::bias) != no_value, "bias");
    note(node.input(Conv::residual) != no_value, "residual");
    note(activation.kind != Activation::Kind::none, name_of(activation.kind));
  };
  std::visit(Overloaded{[&](const Conv& conv) { epilogue(conv.activation); },
                        [&](const MatMul& matmul) { epilogue(matmul.activation); },
                        [&](const Attention& attention) {
                          note(attention.causal, "causal");
                          note(node.input(Attention::mask) != no_value, "mask");
                        },
                        [&](const Norm& norm) {
                          if (norm.kind == Norm::Kind::rms) text = "rms_norm";
                          note(node.input(Norm::residual) != no_value, "residual");
                          note(norm.keep_sum, "sum");
                        },
                        [&](const Pointwise& pointwise) {
                          std::vector<std::string_view> calls;
                          for (const Instruction& step : pointwise.program) {
                            if (!step.operands.empty()) calls.push_back(name_of(step.fn));
                          }
                          text = calls.empty() ? "copy" : fmt::format("pointwise({})", fmt::join(calls, ","));
                          if (node.outputs.size() > 1) text += fmt::format("x{}", node.outputs.size());
                        },
                        [](const auto&) {}},
             node.op);
  return text;
}

std::string text_of(const Graph& graph, const std::vector<ValueId>& ids) {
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

std::string layers_of(const Graph& graph) {
  std::vector<std::string> summaries;
  for (const Node& node : graph.nodes) {
    if (!is_view(node.op)) summaries.push_back(summary_of(node));
  }
  return fmt::format("{}", fmt::join(summaries, " "));
}

std::string text_of(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) {
    text += fmt::format("{} {} {}{} ->{}\n", node.name, name_of(node.precision),
                        std::holds_alternative<Pointwise>(node.op) ? summary_of(node) : op_text(node.op),
                        text_of(graph, node.inputs), text_of(graph, node.outputs));
  }
  return text;
}

const Node& layer(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.nodes, name, &Node::name);
  if (found == graph.nodes.end()) throw std::runtime_error("no layer " + name + " in\n" + text_of(graph));
  return *found;
}

}  // namespace ridgeline::test
