#pragma once

#include "ops/epilogue.h"

namespace ridgeline {

/// epilogue(rounded(a) @ w + [bias] + [residual]), for a matrix w that is held in 4 or 8 bits:
///
///     w[k][n] = steps[n][k / group] * (level k of levels[n] - zeros[n][k / group])
///
/// a is ...,M,K, and the bias and the residual are a MatMul's. `levels` is u8, with a row for each column of
/// w. Of two 4-bit levels, the first is a byte's lower half. `steps` is f32. `zeros` is i16, from 0 to 255,
/// and is 2^(bits - 1) if it is left out. Under rounding by row, `levels` may instead be f8, with no zeros.
struct PackedMatMul {
  static constexpr std::string_view name = "packed_matmul";
  enum Input : uint8_t { a, levels, bias, residual, steps, zeros };

  /// How a is rounded to 8 bits, by steps that each call finds. A value that is not finite makes NaN of all
  /// that share its step.
  enum class Rounding : uint8_t {
    none,
    /// To 0 ... 255, with one step and zero point for all of a, as by DynamicQuantizeLinear. It takes one
    /// group.
    tensor,
    /// To -127 ... 127, by the largest magnitude in each row, or in each group of each row. Beside levels of
    /// f8, it is to the range of that type.
    row,
    group
  };
  /// The sums of a group this deep still fit 32 bits.
  static constexpr int64_t deepest_group = 32768;
  static constexpr int64_t smallest_rotation = 16, largest_rotation = 1024;
  /// A smaller magnitude counts as this, which keeps a step's reciprocal finite.
  static constexpr float least_peak = 1e-30F;

  Pointwise epilogue;
  int64_t bits = 8;
  int64_t group = 1;
  Rounding rounding = Rounding::none;
  /// Unless this is 0, each row of a is first given to `rotate`, which spreads an outlier over its block. It
  /// takes rounding by row or by group.
  int64_t rotation = 0;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() {
    return {.one_type = true, .wide = 1 << bias | 1 << steps, .rescales = true};
  }

  bool operator==(const PackedMatMul&) const = default;
  void fields(auto&& field) {
    field("epilogue", epilogue), field("bits", bits), field("group", group), field("rounding", rounding),
        field("rotation", rotation);
  }
};
std::span<const std::string_view> names_of(PackedMatMul::Rounding);

/// A fixed pattern of 1 and -1, `largest_rotation` long.
std::span<const float> rotation_signs();
/// Multiplies each `block` of `values` by those signs and then by a Hadamard matrix, in steps that pair
/// elements 1, 2, 4 ... apart. That makes the dot product of two rows `block` times as large.
void rotate(std::span<float> values, int64_t block);

}  // namespace ridgeline
