#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// softmax(scale * q @ k^T + [mask]) @ v. q is B,H,S,D, k is B,H,T,D and v is B,H,T,E, and they have the
/// output's type. The mask broadcasts to B,H,S,T. It is f32 and is added in FP32, so that a row masked
/// throughout by a huge finite number gives what the model gives.
struct Attention {
  static constexpr std::string_view name = "attention";
  /// The last two are H,1,E.
  enum Input : uint8_t { q, k, v, mask, output_scales, output_zero };
  double scale = 1;
  /// Query s sees only the keys up to s.
  bool causal = false;
  /// A row whose scores are all -inf gives zeros rather than NaN.
  bool zero_masked_rows = false;
  /// As Quantised::output.
  DType output = DType::f32;
  /// Whether a mask of at most `replacing` takes the score's place, as Where does. Its key then has no
  /// effect, even if it holds NaN.
  bool selects = false;
  static constexpr float replacing = -1e30F;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::heads}; }
  static PrecisionRule precision_rule() { return {.one_type = true, .wide = 1 << mask, .rescales = true}; }

  bool operator==(const Attention&) const = default;
  void fields(auto&& field) {
    field("scale", scale), field("causal", causal), field("zero_masked_rows", zero_masked_rows),
        field("output", output), field("selects", selects);
  }
};

}  // namespace ridgeline
