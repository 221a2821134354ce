#pragma once

#include "ops/epilogue.h"

namespace ridgeline {

/// Normalises x + [residual] over the dimensions from `axis` on, then applies [scale] and [bias], which have
/// exactly those dimensions, and the epilogue. The residual has x's shape.
struct Norm {
  static constexpr std::string_view name = "norm";
  /// The last two are shaped like the scale.
  enum Input : uint8_t { x, scale, bias, residual, output_scales, output_zero };
  /// `layer` is (x - mean) / sqrt(variance + epsilon); `rms` is x / sqrt(mean(x^2) + epsilon).
  enum class Kind : uint8_t { layer, rms };
  Kind kind = Kind::layer;
  int64_t axis = 0;
  double epsilon = 0;
  /// As Quantised::output.
  DType output = DType::f32;
  Pointwise epilogue;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t other) const { return other < axis; }
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() {
    return {.form = LayoutRule::Form::row_major, .wants_whole_inputs = true};
  }
  static PrecisionRule precision_rule() { return {.wide = 1 << scale | 1 << bias, .rescales = true}; }

  bool operator==(const Norm&) const = default;
  void fields(auto&& field) {
    field("kind", kind), field("axis", axis), field("epsilon", epsilon), field("output", output),
        field("epilogue", epilogue);
  }
};
std::span<const std::string_view> names_of(Norm::Kind);

}  // namespace ridgeline
