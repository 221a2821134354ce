#pragma once

#include "base/error.h"
#include "ops/infer.h"

// What the files behind `infer_outputs` share.
namespace ridgeline::ops {

using OptionalTypes = std::vector<std::optional<TensorType>>;

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw UserError(format, std::forward<Args>(args)...);
}

/// Whether values of the two types may meet in one operation.
constexpr bool can_mix(DType a, DType b) { return a == b || (computes_in_f32(a) && computes_in_f32(b)); }

std::vector<TensorType> infer_pointwise(const Pointwise& op, const OptionalTypes& inputs);
std::vector<TensorType> infer_recurrent(const Recurrent& op, const OptionalTypes& inputs);
/// For a Conv or MatMul that has its `scales`.
std::vector<TensorType> infer_quantised(const Op& op, const OptionalTypes& inputs);

/// For an operator on floats that has its `output_scales`.
std::vector<TensorType> infer_with_levels(const Op& op, const OptionalTypes& inputs);

}  // namespace ridgeline::ops
