#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// Non-maximum suppression. For each item and class it goes through the boxes whose score is above
/// `least_score`, best first, and of equal ones the earlier first. It keeps a box unless its intersection
/// over union with one that is already kept is above `most_overlap`, and stops once it has `most` or `room`
/// of them.
///
///     boxes [B, N, 4], scores [B, C, N], i64 most, most_overlap, least_score, [i64 labels [B, C, N]]
///
/// Where there are labels, a box suppresses only those of its own label. The result is i64 [B, C, room]: the
/// indices of the kept boxes, and then -1s.
struct Suppress {
  static constexpr std::string_view name = "suppress";
  enum Input : uint8_t { boxes, scores, most, most_overlap, least_score, labels };
  /// Whether a box is its centre and its sizes, rather than two opposite corners.
  bool centred = false;
  Size room;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() {
    return {.wide = 1U << boxes | 1U << scores | 1U << most_overlap | 1U << least_score};
  }

  bool operator==(const Suppress&) const = default;
  void fields(auto&& field) { field("centred", centred), field("room", room); }
};

/// A box of Suppress. Its arithmetic is in FP32 with no fused steps, which a kernel must match to the bit.
struct Corners {
  float top, left, bottom, right;

  Corners(const float* given, bool centred);
  float area() const { return (bottom - top) * (right - left); }
  /// Their intersection over their union.
  float overlap(const Corners& other) const;
};

}  // namespace ridgeline
