#pragma once

#include "backends/cpu/simd/routines.h"

// Elementwise work on the integer types but u64, all held as int64_t. Booleans are floats, as elsewhere.

namespace ridgeline::cpu {

/// The result may have to be wrapped to a narrower type. Null if `fn` takes no integers.
Map integer_map(Fn fn);
/// Wraps to `type`.
Map integer_wrap(DType type);
/// Truncates a float and holds it to the range of `type`.
Map float_to_integer(DType type);
Map integer_to_float();

void load_integers(int64_t* to, const void* from, DType type, const Tile& tile);
void store_integers(void* to, const int64_t* from, DType type, const Tile& tile);

}  // namespace ridgeline::cpu
