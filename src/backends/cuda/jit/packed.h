#pragma once

#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"

// What the kernels of matmuls need for a PackedMatMul.
//
// One that rounds its input takes two launches. The first writes the input's levels and the rows' steps to
// the workspace. The second is generated as if it found those in the first input and in `row_steps_slot`.

namespace ridgeline::cuda {

inline const Slot row_steps_slot = Slot::input(Conv::input_zero);

/// Whether `bare` is a PackedMatMul of the kind that Abilities::packed_gemms describes.
bool is_packed_for_gpu(const Problem& bare);
inline constexpr std::string_view packed_needs =
    "it takes constant weights in rows and groups of a multiple of 8, and rounds only by row";

/// The type that the input is rounded to.
DType rounded_type(const Problem& problem);
/// The most neighbouring weights, up to `limit`, that always share a step and a load.
int64_t packed_run(const Problem& bare, int64_t limit);
/// Binds the levels, steps and zeros, and adds kernels/packed.cuh.
void bind_packed_weights(Source& source, const Problem& bare);

/// The last resort, with a thread for each output.
Stage plain_packed_stage(const Request& request, Slot output);

}  // namespace ridgeline::cuda
