#include "backends/cuda/jit/split_axes.h"

namespace ridgeline::cuda {
namespace {

struct Part {
  Shape shape, strides;
};

Part part_of(const Shape& shape, const Operand& operand, const Shape& axes) {
  Part part{permuted(shape, axes),
            permuted(broadcast_strides(operand.shape, operand.layout.strides, shape), axes)};
  merge_dimensions(part.shape, {&part.strides, 1});
  return part;
}

}  // namespace

std::string SplitAxes::offset(Source& source, const Operand& operand) const {
  const Part row = part_of(shape, operand, row_axes);
  const Part column = part_of(shape, operand, column_axes);
  const std::string of_row = source.flat_offset(row.shape, row.strides, "row");
  return of_row + " + " + source.flat_offset(column.shape, column.strides, "column");
}

int64_t SplitAxes::run(const Operand& operand, const Shape& axes) const {
  const Part part = part_of(shape, operand, axes);
  return part.shape.empty() ? 1 : part.shape.back();
}

std::string SplitAxes::access(const Operand& operand, const Shape& axes, int64_t count) const {
  Shape strides = part_of(shape, operand, axes == row_axes ? column_axes : row_axes).strides;
  for (const int64_t stride : part_of(shape, operand, axes).strides) strides.push_back(stride);
  return access_text(operand, strides, strides.size() - 1, count);
}

}  // namespace ridgeline::cuda
