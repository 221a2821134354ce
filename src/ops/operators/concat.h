#pragma once

#include "ops/rules.h"

namespace ridgeline {

struct Concat {
  static constexpr std::string_view name = "concat";
  int64_t axis = 0;
  /// Its inputs already lie where they belong in its output, so it is a view and runs no kernel.
  bool in_place = false;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  LayoutRule layout_rule() const {
    return {.form = in_place ? LayoutRule::Form::view : LayoutRule::Form::strided,
            .follows = LayoutRule::Follows::all,
            .takes_gaps = true};
  }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Concat&) const = default;
  void fields(auto&& field) { field("axis", axis), field("in_place", in_place); }
};

}  // namespace ridgeline
