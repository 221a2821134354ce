#pragma once

#include <cstddef>

#include "backends/cpu/kernels/epilogue.h"

// The inner loops of a PackedMatMul.
//
// A *panel* has `panel_columns` columns of levels. It lies in rows of one 32-bit word for each column. A word
// holds four depths of 8 bits, or eight of 4 bits: the first four in its bytes' lower halves, and the next
// four in their upper halves. The depth is padded to a multiple of `depth_multiple`, where a holds zeros.

namespace ridgeline::cpu {

inline constexpr int64_t depth_multiple = 8;

/// How levels meet a row of a.
enum class Dot : uint8_t {
  /// The row is floats, and the levels become floats in the registers.
  floats,
  /// The row is i8, and one instruction adds four products to 32 bits.
  vnni,
  /// The row is i8, and two products are added in 16 bits. That holds them if no level is above 128.
  pairs,
  /// The row is i16: its even depths, and then its odd ones.
  words
};

struct PackedPanel {
  const uint8_t* levels;
  /// A row for each group. `zeros` may be null, and `zero` is added to them.
  const float* steps;
  const int16_t* zeros;
  int32_t zero;
  /// Of each column's levels.
  const int32_t* sums;
  int64_t bits, depth, group;
};

/// Rows of a, as one kind of Dot takes them.
struct PackedRows {
  std::byte* first;
  /// In bytes.
  int64_t stride;
  /// Unless they are floats, for each group of each row: its step, and the sum of its levels less `zero`.
  float* steps;
  int32_t* sums;
  int64_t groups;
  /// The level that stands for 0. Any other than 0 takes one group.
  int32_t zero = 0;
};

/// c = activation(a @ panel + [bias] + [addend]), for the panel's first `columns`.
struct PackedProduct {
  PackedRows a;
  PackedPanel panel;
  float* c;
  const float* bias;
  const float* addend;
  int64_t rows, columns, c_stride;
  Finish activation;
};

struct PackedRoutines {
  int64_t panel_columns;
  /// Whether the processor has `Dot::vnni` for these vectors.
  bool vnni;
  /// It prefetches the levels that follow the panel's.
  void (*multiply)(Dot dot, const PackedProduct& product);
  /// Writes the panel's depths from `top` to `bottom` as rows of floats.
  void (*widen)(float* to, const PackedPanel& panel, int64_t top, int64_t bottom);
};
const PackedRoutines& packed_routines();

/// One row of a, to be rounded as PackedMatMul says.
struct RowRounding {
  const float* from;
  int64_t depth, group, rotation;
  /// Whether each group has a step of its own.
  bool by_group;
  /// If it is given, the step of all of a.
  const float* tensor_step;
  bool as_words;
  /// Room for the row as floats, and a vector more.
  float* scratch;
};

/// The least and the greatest of some values and 0. `high` is NaN if a value is not finite.
struct ValueRange {
  float low = 0, high = 0;
};

struct RoundingRoutines {
  /// It may write a vector's bytes past the row's end.
  void (*round)(const RowRounding& rounding, const PackedRows& to, int64_t row);
  ValueRange (*range)(const float* values, int64_t count);
};
const RoundingRoutines& rounding_routines();

}  // namespace ridgeline::cpu
