#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// The reduced axes, which ascend, stay with size 1. NaN wins `max` and `min`. `arg_max` and `arg_min` take
/// one axis and give, as i64, the first best index.
struct Reduce {
  static constexpr std::string_view name = "reduce";
  enum class Kind : uint8_t { sum, mean, max, min, prod, arg_max, arg_min };
  Kind kind = Kind::sum;
  Shape axes;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  bool is_batch_axis(int64_t axis) const;
  static Work work(const OptionalTypes& inputs, const Shape& output);
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::strided, .reads_blocks = true}; }
  PrecisionRule precision_rule() const {
    return {.sums = kind == Kind::sum || kind == Kind::mean,
            .grows = kind == Kind::sum || kind == Kind::prod};
  }

  bool operator==(const Reduce&) const = default;
  void fields(auto&& field) { field("kind", kind), field("axes", axes); }
};
std::span<const std::string_view> names_of(Reduce::Kind);

}  // namespace ridgeline
