#include "ops/op.h"

#include "base/error.h"

namespace ridgeline {

std::string_view op_name(const Op& op) {
  return std::visit([](const auto& specific) -> std::string_view { return specific.name; }, op);
}

Work work_of(const Op& op, const OptionalTypes& inputs, const Shape& output) {
  return std::visit([&](const auto& specific) { return specific.work(inputs, output); }, op);
}

LayoutRule layout_rule(const Op& op) {
  return std::visit([](const auto& specific) { return specific.layout_rule(); }, op);
}

PrecisionRule precision_rule(const Op& op) {
  return std::visit([](const auto& specific) { return specific.precision_rule(); }, op);
}

bool is_batch_axis(const Op& op, int64_t axis) {
  return std::visit(
      [&](const auto& specific) {
        if constexpr (requires { specific.is_batch_axis(axis); }) return specific.is_batch_axis(axis);
        return false;
      },
      op);
}

bool is_view(const Op& op) {
  return !std::holds_alternative<Composite>(op) && layout_rule(op).form == LayoutRule::Form::view;
}

std::optional<View> view_of(const Op& op, const Sizes& from, const Sizes& strides) {
  return std::visit(
      [&](const auto& specific) -> std::optional<View> {
        if constexpr (requires { specific.view_of(from, strides); }) return specific.view_of(from, strides);
        throw InternalError("{} is no view of one input", specific.name);
      },
      op);
}

bool is_control(const Op& op) {
  return std::visit([]<class T>(const T& /*specific*/) { return std::derived_from<T, Control>; }, op);
}

bool is_matrix_op(const Op& op) { return precision_rule(op).one_type; }

bool is_gemm(const Op& op) {
  return quantised_of(main_of(op)) != nullptr || main_as<PackedMatMul>(op) != nullptr;
}

bool rounds_input(const Op& op) {
  const auto* packed = main_as<PackedMatMul>(op);
  return packed != nullptr && packed->rounding != PackedMatMul::Rounding::none;
}

std::optional<int64_t> indexed_axis(const Op& op) {
  return std::visit(
      [](const auto& specific) -> std::optional<int64_t> {
        if constexpr (requires { specific.indexed_axis(); }) return specific.indexed_axis();
        return std::nullopt;
      },
      op);
}

std::vector<Lookup> lookups_of(const Op& op) {
  if (const std::optional<int64_t> axis = indexed_axis(op)) return {{0, 1, *axis}};
  std::vector<Lookup> found;
  if (const auto* composite = std::get_if<Composite>(&op)) {
    for (const Composite::Step& step : composite->body) {
      if (const std::optional<int64_t> axis = indexed_axis(step.op))
        found.push_back(
            {static_cast<size_t>(step.inputs.at(0)), static_cast<size_t>(step.inputs.at(1)), *axis});
    }
  }
  return found;
}

const Quantised* quantised_of(const Op& op) {
  return std::visit(
      [](const auto& specific) -> const Quantised* {
        if constexpr (requires { specific.quantised; }) return &specific.quantised;
        return nullptr;
      },
      op);
}

Quantised* quantised_of(Op& op) { return const_cast<Quantised*>(quantised_of(std::as_const(op))); }

std::optional<size_t> output_scales_index(const Op& op) {
  const std::optional<size_t> index = std::visit(
      []<class T>(const T&) -> std::optional<size_t> {
        if constexpr (requires { T::output_scales; }) return T::output_scales;
        return std::nullopt;
      },
      main_of(op));
  // A composite may have another use for that place.
  const auto* composite = std::get_if<Composite>(&op);
  return composite == nullptr || (index && *index < composite->body[composite->main].inputs.size())
             ? index
             : std::nullopt;
}

const Op& main_of(const Op& op) {
  const auto* composite = std::get_if<Composite>(&op);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): like std::get, it gives a part of its argument
  return composite != nullptr ? composite->body.at(composite->main).op : op;
}

const Pointwise* epilogue_of(const Op& op) {
  return std::visit(
      [](const auto& specific) -> const Pointwise* {
        if constexpr (requires { specific.epilogue; }) return &specific.epilogue;
        return nullptr;
      },
      main_of(op));
}

Pointwise* epilogue_of(Op& op) { return const_cast<Pointwise*>(epilogue_of(std::as_const(op))); }

RIDGELINE_NAMES(Family, "convolution", "depthwise", "matmul", "attention", "normalisation", "pooling",
                "recurrent", "other")

}  // namespace ridgeline
