#pragma once

#include <array>
#include <vector>

#include "backends/cpu/simd/routines.h"

namespace ridgeline::cpu {

/// A Pointwise as calls of Maps on numbered registers, each of which holds one tile. No step writes to the
/// register of an input or a constant. Other registers are reused, so that all stay in the first cache.
struct Program {
  struct Load {
    int64_t input;
    int target;
  };
  struct Fill {
    int target;
    /// Whether it is `bits`, which hold an integer or a double.
    bool is_wide;
    float real;
    int64_t bits;
  };
  struct Step {
    Map map;
    int target;
    std::array<int, 3> operands;
    /// Whether it casts floats to 8-bit integers.
    bool quantises = false;
  };

  std::vector<Load> loads;
  std::vector<Fill> fills;
  std::vector<Step> steps;
  /// For each output, its register.
  std::vector<int> results;
  int registers = 0;
  /// False if it has no doubles, and its only integers are 8- or 16-bit ones that it loads, stores or casts
  /// to and from floats, perhaps by way of i32.
  bool is_wide = false;

  /// Whether it holds `type` in 64 bits, as int64_t or double, rather than as float.
  bool held_wide(DType type) const {
    return is_wide && (type == DType::f64 || (!is_float(type) && type != DType::boolean));
  }

  /// Throws UserError if `op` computes in u64, or casts doubles to 8 bits.
  explicit Program(const Pointwise& op);
};

}  // namespace ridgeline::cpu
