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
    bool is_integer;
    float real;
    int64_t integer;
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
  /// False if its only integers are 8- or 16-bit ones that it loads, stores or casts to and from floats,
  /// perhaps by way of i32.
  bool has_integers = false;

  /// Whether it holds `type` as int64_t rather than as float.
  bool held_as_integer(DType type) const { return has_integers && !is_float(type) && type != DType::boolean; }

  /// Throws UserError if `op` computes in f64 or u64.
  explicit Program(const Pointwise& op);
};

}  // namespace ridgeline::cpu
