#include "ir/op.h"

#include <algorithm>

namespace ridgeline {

std::string_view op_name(const Op& op) {
  return std::visit([](const auto& specific) { return specific.name; }, op);
}

bool is_view(const Op& op) {
  if (const auto* concat = std::get_if<Concat>(&op)) return concat->in_place;
  return std::holds_alternative<Reshape>(op) || std::holds_alternative<Transpose>(op) ||
         std::holds_alternative<Slice>(op) || std::holds_alternative<Expand>(op);
}

const Quantised* quantised_of(const Op& op) {
  if (const auto* conv = std::get_if<Conv>(&op)) return &conv->quantised;
  const auto* matmul = std::get_if<MatMul>(&op);
  return matmul != nullptr ? &matmul->quantised : nullptr;
}

std::optional<size_t> output_scales_index(const Op& op) {
  return std::visit(
      []<class T>(const T&) -> std::optional<size_t> {
        if constexpr (requires { T::output_scales; }) return T::output_scales;
        return std::nullopt;
      },
      op);
}

bool is_1x1(const Conv& op, const Shape& weights) {
  return op.groups == 1 && element_count(weights) == weights[0] * weights[1] &&
         std::ranges::max(op.pads_begin) == 0 && std::ranges::max(op.pads_end) == 0;
}

Conv plain_1x1(const Activation& activation) { return {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 1, activation}; }

bool suits_depthwise_block(const Conv& op, const Shape& weights) {
  return weights.size() == 4 && weights[0] == op.groups && weights[1] == 1 && op.groups >= 16 &&
         (weights[3] == 3 || weights[3] == 5 || weights[3] == 7) &&
         (op.strides[1] == 1 || (op.strides[1] == 2 && op.dilations[1] == 1));
}

#define RIDGELINE_NAMES(Enum, ...)                             \
  std::span<const std::string_view> names_of(Enum) {           \
    static constexpr std::string_view names[] = {__VA_ARGS__}; \
    return names;                                              \
  }

RIDGELINE_NAMES(Recurrent::Kind, "tanh", "relu", "gru", "lstm")
RIDGELINE_NAMES(Norm::Kind, "layer", "rms")
RIDGELINE_NAMES(Reduce::Kind, "sum", "mean", "max", "min", "prod", "arg_max", "arg_min")
RIDGELINE_NAMES(Pool::Kind, "max", "average")
RIDGELINE_NAMES(Resize::Mode, "nearest", "linear", "cubic")
RIDGELINE_NAMES(Resize::Coordinates, "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                "align_corners", "asymmetric")
RIDGELINE_NAMES(Resize::Rounding, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
RIDGELINE_NAMES(Pad::Mode, "constant", "edge", "reflect", "wrap")
RIDGELINE_NAMES(Scatter::Reduction, "none", "add", "mul", "max", "min")

}  // namespace ridgeline
