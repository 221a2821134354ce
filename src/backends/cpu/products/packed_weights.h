#pragma once

#include <string>

#include "backends/cpu/simd/packed_routines.h"
#include "tactics/provider.h"

namespace ridgeline::cpu {

/// How the constants of a PackedMatMul are laid out in panels (see simd/packed_routines.h).
class PackedWeights {
 public:
  explicit PackedWeights(const Problem& problem);

  /// With its padding.
  int64_t depth() const { return round_up(depth_, depth_multiple); }
  int64_t groups() const { return groups_; }
  int64_t width() const { return width_; }
  int64_t count() const { return ceil_div(columns_, width_); }

  /// For Kernel::packing and Kernel::pack.
  std::string name(size_t input) const;
  Tensor pack(size_t input, const Tensor& constant) const;

  /// These read packed constants.
  PackedPanel panel(const Arguments& arguments, int64_t index) const;
  /// Whether `Dot::pairs` is exact for them, as it is for weights of 7 bits.
  static bool suit_pairs(const Arguments& arguments);

 private:
  Tensor pack_levels(const Tensor& levels) const;
  int64_t panel_bytes() const { return depth() * bits_ / 8 * width_; }
  /// Where the first panel lies in the packed levels, after a header and each column's sum.
  int64_t levels_offset() const;

  int64_t depth_, columns_, bits_, group_, groups_, width_;
};

}  // namespace ridgeline::cpu
