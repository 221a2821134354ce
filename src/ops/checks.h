#pragma once

#include <algorithm>
#include "base/assume.h"
#include "base/error.h"
#include "ops/rules.h"

// What the operators' `infer` and `work` are written with. Each check throws a UserError.

namespace ridgeline::ops {

/// Far past any memory, yet small enough that sums of sizes, byte counts and strides cannot overflow.
inline constexpr int64_t max_elements = int64_t{1} << 48;
/// For the kernels, strides, dilations and pads of windows, so that the product of two cannot overflow.
inline constexpr int64_t max_window = (int64_t{1} << 31) - 1;

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw UserError(format, std::forward<Args>(args)...);
}

/// Whether values of the two types may meet in one operation.
constexpr bool can_mix(DType a, DType b) { return a == b || (computes_in_f32(a) && computes_in_f32(b)); }

/// The first input, once it is known that the first `needed` are there and that there are at most `most`.
const ValueType& first_of(const OptionalValueTypes& inputs, size_t needed, size_t most);

void check_size(const Sizes& shape);
void check_list(const char* what, const Sizes& values, size_t count, int64_t least, int64_t most);
void check_list(const char* what, const Shape& values, size_t count, int64_t least, int64_t most);
void check_axis(int64_t axis, const Sizes& shape);
void check_float(const char* what, const ValueType& input);
void check_number(const ValueType& input);
void check_type(const char* what, const ValueType& input, DType type);
void check_broadcast(const char* what, const Sizes& shape, const Sizes& target);
/// An optional input, which if present must be like `wanted`.
void check_like(const char* what, const ValueType* input, const ValueType& wanted);
void check_image(const ValueType& x);

/// The shape that `kernel` leaves of `x` when it slides as a Conv or Pool says.
template <class Window>
Sizes slide(const Window& op, const Sizes& x, const Shape& kernel, bool ceil_mode) {
  const size_t spatial = x.size() - 2;
  check_list("the kernel", kernel, spatial, 1, max_window);
  check_list("strides", op.strides, spatial, 1, max_window);
  check_list("dilations", op.dilations, spatial, 1, max_window);
  check_list("pads_begin", op.pads_begin, spatial, 0, max_window);
  check_list("pads_end", op.pads_end, spatial, 0, max_window);
  Sizes shape = x;
  for (size_t i = 0; i < spatial; ++i) {
    const int64_t extent = (kernel[i] - 1) * op.dilations[i] + 1;
    const Size padded = x[i + 2] + op.pads_begin[i] + op.pads_end[i];
    const Size room = padded - extent + (ceil_mode ? op.strides[i] - 1 : 0);
    require(assume_at_most(0, room),
            "the window spans {} elements, but axis {} of input {} has only {} with its padding", extent,
            i + 2, shape_text(x), padded);
    Size& size = shape[i + 2];
    size = room / op.strides[i] + 1;
    // No window starts in the end padding.
    if (ceil_mode) size -= is_at_most(x[i + 2] + op.pads_begin[i], (size - 1) * op.strides[i]);
  }
  return shape;
}

/// For Work. It is at least 1.
inline double count_of(const Shape& shape) {
  return static_cast<double>(std::max<int64_t>(element_count(shape), 1));
}

}  // namespace ridgeline::ops
