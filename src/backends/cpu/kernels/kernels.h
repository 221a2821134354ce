#pragma once

#include "backends/cpu/staging.h"
#include "ops/fusions/fused_norm.h"
#include "ops/fusions/gathered_sum.h"

// The kernels of the provider "highway". Each maker throws UserError, with the reason, for a problem that it
// cannot take.

namespace ridgeline::cpu {

/// A tactic's settings.
struct Schedule {
  int threads = 1;
  /// How many elements a Pointwise works on at a time.
  int64_t tile = 1024;
  /// How many queries and keys an Attention does.
  int64_t queries = 64;
  int64_t keys = 128;
  /// Whether it takes one query at a time instead.
  bool by_query = false;
  /// Whether the threads share each of a Norm's rows.
  bool split = false;
};

KernelPointer make_kernel(const Pointwise& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Attention& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_attention_by_query(const Attention& op, const Problem& problem, int threads);
KernelPointer make_kernel(const FusedNorm& fused, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const GroupNorm& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Softmax& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Reduce& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const CumSum& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Pool& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Resize& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Concat& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Pad& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Gather& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const GatheredSum& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Scatter& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Top& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Iota& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const NonZero& op, const Problem& problem, const Schedule& schedule);
KernelPointer make_kernel(const Suppress& op, const Problem& problem, const Schedule& schedule);

/// The type in which plain loops work on `type`: f32, f64 or i64. Throws UserError if none holds it.
DType working_type(DType type);
/// Calls `body` with a zero of `working`, which is one of those.
KernelPointer with_working_type(DType working, const auto& body) {
  return working == DType::f32 ? body(float{}) : working == DType::f64 ? body(double{}) : body(int64_t{});
}
/// Throws UserError unless the first input is f32, f16 or bf16.
void require_floats(const Problem& problem);

/// A dense tensor as outer x length x inner, about one of its axes.
struct Lines {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  Lines() = default;
  Lines(int64_t rows, int64_t length) : outer(rows), length(length) {}
  Lines(const Shape& shape, size_t axis) : length(shape[axis]) {
    for (size_t i = 0; i < axis; ++i) outer *= shape[i];
    for (size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
  }
};

/// Calls `body` with a zero of the unsigned type that has `size` bytes.
void with_bits_of_size(size_t size, const auto& body) {
  if (size == 1) return body(uint8_t{});
  if (size == 2) return body(uint16_t{});
  if (size == 4) return body(uint32_t{});
  body(uint64_t{});
}

/// The address `count` elements after `first`.
inline const void* advanced(const void* first, int64_t count, int64_t element_size) {
  return static_cast<const std::byte*>(first) + count * element_size;
}
inline void* advanced(void* first, int64_t count, int64_t element_size) {
  return static_cast<std::byte*>(first) + count * element_size;
}

}  // namespace ridgeline::cpu
