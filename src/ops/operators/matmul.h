#pragma once

#include "ops/epilogue.h"

namespace ridgeline {

/// epilogue(a @ b + [bias] + [residual]). a is ...,M,K and b is ...,K,N, both of rank 2 or more, with
/// batch dimensions that broadcast. bias is N, and the residual broadcasts to the output. a, b, the residual
/// and the output have one type, which may be an integer; bias is f32 beside f16 and bf16.
struct MatMul {
  static constexpr std::string_view name = "matmul";
  enum Input : uint8_t { a, b, bias, residual, scales, output_scales, output_zero };
  Pointwise epilogue;
  Quantised quantised;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::matrices}; }
  static PrecisionRule precision_rule() { return {.one_type = true, .wide = 1 << bias, .rescales = true}; }

  bool operator==(const MatMul&) const = default;
  void fields(auto&& field) { field("epilogue", epilogue), field("quantised", quantised); }
};

}  // namespace ridgeline
