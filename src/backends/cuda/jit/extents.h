#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "tactics/problem.h"

// Sizes and strides that may change from call to call. A kernel's source must follow from what holds for all
// their values, so nothing here takes an open size for 1, or two open strides for neighbours, on the
// evidence of the values alone.

namespace ridgeline::cuda {

/// A size or stride of the problem in hand.
struct Extent {
  int64_t value = 0;
  bool open = false;
  /// It is a multiple of this in every call.
  int64_t unit = 0;

  Extent() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a plain number is a fixed extent
  Extent(int64_t value, bool open = false) : value(value), open(open), unit(open ? 1 : value) {}
  Extent(int64_t value, bool open, int64_t unit) : value(value), open(open), unit(unit) {}

  /// Whether it is `number` in every call.
  bool is(int64_t number) const { return !open && value == number; }
  /// For a divisor or a stride, which an empty tensor would make 0.
  Extent at_least_one() const { return value == 0 ? Extent(1, open) : *this; }

  friend Extent operator*(Extent a, Extent b) {
    return a.is(0) || b.is(0) ? Extent() : Extent(a.value * b.value, a.open || b.open, a.unit * b.unit);
  }
  friend Extent operator+(Extent a, Extent b) {
    return a.open || b.open ? Extent(a.value + b.value, true, std::gcd(a.unit, b.unit)) : a.value + b.value;
  }
  /// `divisor` divides the unit.
  friend Extent operator/(Extent a, int64_t divisor) { return {a.value / divisor, a.open, a.unit / divisor}; }
};
using Extents = std::vector<Extent>;

/// As if its sizes never changed.
Problem closed(Problem problem);

Extent size_at(const Operand& operand, size_t axis);
Extent stride_at(const Operand& operand, size_t axis);
Extents sizes_of(const Operand& operand);
/// The strides that read `operand` as if it had been broadcast to `target`, with 0 where its size is
/// always 1.
Extents strides_of(const Operand& operand, const Extents& target);
/// The same for its own shape.
Extents strides_of(const Operand& operand);

Extent count_of(const Extents& sizes);
/// Element i of the result is `values[axes[i]]`.
Extents picked(const Extents& values, const Shape& axes);
/// As `dimension_order`.
Shape order_of(const Extents& sizes, const Extents& strides);
Shape order_of(const Operand& operand);
/// Dense, with the dimensions nested in `order`, outermost first. Without one it is row-major.
Operand dense_operand(DType type, const Extents& sizes, Shape order = {});

/// Drops the dimensions of size 1, and merges each into the one before it where all of `strides` allow.
void merge_dimensions(Extents& sizes, std::span<Extents> strides);

}  // namespace ridgeline::cuda
