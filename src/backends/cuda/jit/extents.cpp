#include "backends/cuda/jit/extents.h"

#include <algorithm>
#include <tuple>

namespace ridgeline::cuda {
namespace {

uint32_t bit_of(size_t axis) { return axis < 32 ? 1U << axis : 0; }

}  // namespace

Problem closed(Problem problem) {
  for (Operand& output : problem.outputs) output.open = output.open_strides = 0;
  for (std::optional<Operand>& input : problem.inputs) {
    if (input) input->open = input->open_strides = 0;
  }
  return problem;
}

Extent size_at(const Operand& operand, size_t axis) {
  return {operand.shape[axis], (operand.open & bit_of(axis)) != 0};
}

Extent stride_at(const Operand& operand, size_t axis) {
  return {operand.layout.strides[axis], (operand.open_strides & bit_of(axis)) != 0};
}

Extents sizes_of(const Operand& operand) {
  Extents sizes(operand.shape.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] = size_at(operand, axis);
  return sizes;
}

Extents strides_of(const Operand& operand, const Extents& target) {
  Extents strides(target.size());
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const size_t place = target.size() - operand.shape.size() + axis;
    const Extent size = size_at(operand, axis);
    if (size.value != 1 || (size.open && target[place].value == 1)) strides[place] = stride_at(operand, axis);
  }
  return strides;
}

Extents strides_of(const Operand& operand) {
  Extents strides(operand.shape.size());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!size_at(operand, axis).is(1)) strides[axis] = stride_at(operand, axis);
  }
  return strides;
}

Extent count_of(const Extents& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Extent(1), std::multiplies<>());
}

Extents picked(const Extents& values, const Shape& axes) {
  Extents result(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) result[i] = values[axes[i]];
  return result;
}

Shape order_of(const Extents& sizes, const Extents& strides) {
  // An open size of 1 gives the dimension outside it the same stride, which is then open.
  const auto key = [&](int64_t axis) {
    const Extent stride = strides[axis];
    return std::tuple(std::abs(stride.value), stride.is(0) || sizes[axis].value != 1, stride.open, -axis);
  };
  Shape order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t first = 0; first < order.size(); ++first) {
    for (size_t other = first + 1; other < order.size() && !sizes[first].is(1); ++other) {
      if (!sizes[other].is(1) && key(order[other]) > key(order[first])) std::swap(order[first], order[other]);
    }
  }
  return order;
}

Shape order_of(const Operand& operand) { return order_of(sizes_of(operand), strides_of(operand)); }

Operand dense_operand(DType type, const Extents& sizes, Shape order) {
  if (order.empty()) {
    order.resize(sizes.size());
    std::iota(order.begin(), order.end(), 0);
  }
  Operand made{{type, Shape(sizes.size())}, {Shape(sizes.size())}};
  Extent stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const size_t axis = order[i];
    made.shape[axis] = sizes[axis].value;
    made.layout.strides[axis] = stride.value;
    made.open |= sizes[axis].open ? bit_of(axis) : 0;
    made.open_strides |= stride.open ? bit_of(axis) : 0;
    stride = stride * sizes[axis].at_least_one();
  }
  return made;
}

void merge_dimensions(Extents& sizes, std::span<Extents> strides) {
  size_t kept = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i].is(1)) continue;
    const bool merges = kept > 0 && std::ranges::all_of(strides, [&](const Extents& one) {
                          const Extent whole = one[i] * sizes[i];
                          return one[kept - 1].value == whole.value && one[kept - 1].open == whole.open;
                        });
    const size_t place = merges ? kept - 1 : kept++;
    sizes[place] = merges ? sizes[place] * sizes[i] : sizes[i];
    for (Extents& one : strides) one[place] = one[i];
  }
  sizes.resize(kept);
  for (Extents& one : strides) one.resize(kept);
}

}  // namespace ridgeline::cuda
