#include "backends/cuda/jit/round_rows.h"

#include <algorithm>

#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/packed.h"
#include "backends/cuda/jit/settings.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t vector = 8;
/// The vectors that a thread holds: at most, if it only reads them, and if it has a prologue's to hold too.
constexpr int64_t most_slots = 16, usual_slots = 12, computed_slots = 4;

/// One warp for a row needs no barrier. With few rows, more share the work all the same.
int64_t lanes_for(const Request& request, const Operand& a, bool has_prologue) {
  const int64_t vectors = a.shape.back() / vector;
  const auto holding = [&](int64_t slots) {
    return std::min<int64_t>(power_above(ceil_div(vectors, slots)), 1024);
  };
  if (request.tactic.get("threads") != 0)
    return std::max(power_setting(request.tactic, "threads", 1, 1024), holding(most_slots));
  const bool few_rows = !is_open(request.problem) &&
                        element_count(a.shape) / a.shape.back() < int64_t{request.target.multiprocessors} * 8;
  if (few_rows) return std::max(std::min<int64_t>(holding(1), 32), holding(3));
  return std::max(std::min<int64_t>(holding(3), 32), holding(has_prologue ? computed_slots : usual_slots));
}

/// A byte for each vector, with the bits of those that change their sign.
std::vector<int> sign_bytes(int64_t count) {
  std::vector<int> bytes(ceil_div(count, vector));
  for (int64_t i = 0; i < count; ++i) bytes[i / vector] |= (rotation_signs()[i] < 0 ? 1 : 0) << i % vector;
  return bytes;
}

}  // namespace

Stage rounding_stage(const Request& request, Slot levels, Slot row_steps) {
  const Problem bare = bare_gemm(request.problem);
  const Operand& a = *bare.inputs[PackedMatMul::a];
  const bool computes = has_prologue(request.problem);
  const int64_t depth = a.shape.back(), rows = element_count(a.shape) / depth;
  const int64_t rotation = std::max<int64_t>(std::get<PackedMatMul>(bare.op).rotation, 1);
  const int64_t lanes = lanes_for(request, a, computes), block = std::max<int64_t>(lanes, 128);
  const DType type = rounded_type(bare);

  Source source(request.problem, request.tactic, request.target);
  source.bind("levels", levels, type);
  source.bind("row_steps", row_steps, DType::f32);
  source.number("ROWS", rows);
  source.constant("K", depth);
  source.constant("LANES", lanes);
  source.constant("ROTATION", rotation);
  source.real_constant("TOP", type == DType::f8 ? Float8::largest : 127);
  source.real_constant("LEAST_PEAK", PackedMatMul::least_peak);
  source.append(fmt::format("__device__ const u8 signs[] = {{{}}};\n", fmt::join(sign_bytes(rotation), ",")));
  if (computes) {
    define_prologue(source, request.problem, {.all = rows, .each = 1, .lanes = lanes, .vector = vector});
  } else {
    source.bind_input("a", PackedMatMul::a);
    source.constant("ALIGNED", a.alignment == 16 ? 1 : 0);
  }
  Stage stage = source.finish(kernel_file("round_rows"), ceil_div(rows, block / lanes), block);
  if (lanes > 32) stage.shared_bytes = block * vector * 4;
  return stage;
}

}  // namespace ridgeline::cuda
