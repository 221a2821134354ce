#include "tactics/problem.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "ops/op_key.h"

namespace ridgeline {
namespace {

std::string operand_text(const Operand& operand) {
  std::string text =
      fmt::format(" {}{}[{}]({})b{}a{}", operand.constant ? "const " : "", name_of(operand.type),
                  fmt::join(operand.shape, ","), fmt::join(operand.layout.strides, ","), operand.layout.block,
                  operand.alignment);
  if (operand.open != 0 || operand.open_strides != 0)
    text += fmt::format("o{},{}", operand.open, operand.open_strides);
  return text;
}

}  // namespace

bool Problem::writes_levels() const {
  const std::optional<size_t> scales = output_scales_index(op);
  const bool is_fused = std::holds_alternative<Composite>(op) && is_gemm(op);
  return is_8_bit(outputs[0].type) &&
         (is_fused || (scales && (is_8_bit(precision) || input(*scales) != nullptr)));
}

bool Problem::hides_nan() const {
  const auto rounds = [](const Op& step) {
    const auto* pointwise = std::get_if<Pointwise>(&step);
    return pointwise != nullptr && !pointwise->quantised_floats().empty();
  };
  const auto writes_integers = [](const Op& step) {
    return quantised_of(step) != nullptr && !is_float(quantised_of(step)->output);
  };
  const auto varies = [](const auto& operand) {
    return operand && !operand->constant && is_float(operand->type);
  };
  const auto* composite = std::get_if<Composite>(&op);
  if (rounds(op) ||
      (composite != nullptr && std::ranges::any_of(composite->body, rounds, &Composite::Step::op)))
    return true;
  return std::ranges::any_of(inputs, varies) &&
         ((writes_levels() && !is_float(outputs[0].type)) ||
          (composite != nullptr &&
           std::ranges::any_of(composite->body, writes_integers, &Composite::Step::op)));
}

bool is_open(const Problem& problem) {
  const auto varies = [](const Operand& operand) { return operand.open != 0 || operand.open_strides != 0; };
  return std::ranges::any_of(problem.outputs, varies) ||
         std::ranges::any_of(problem.inputs, [&](const auto& input) { return input && varies(*input); });
}

std::string Problem::key() const {
  std::string text = fmt::format("{} {}", op_key(op), name_of(precision));
  for (const std::optional<Operand>& operand : inputs) text += operand ? operand_text(*operand) : " none";
  text += " ->";
  for (const Operand& operand : outputs) text += operand_text(operand);
  return text;
}

}  // namespace ridgeline
