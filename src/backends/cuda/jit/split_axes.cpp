#include "backends/cuda/jit/split_axes.h"

namespace ridgeline::cuda {

Extent SplitAxes::count_along(const Shape& axes) const {
  Extent count = 1;
  for (const int64_t axis : axes) count = count * sizes[axis];
  return count;
}

SplitAxes::Places SplitAxes::places_of(const Operand& operand) const {
  const Extents strides = strides_of(operand, sizes);
  const auto part = [&](const Shape& axes) {
    Places::Part made{picked(sizes, axes), picked(strides, axes)};
    merge_dimensions(made.sizes, {&made.strides, 1});
    return made;
  };
  return {operand, part(row_axes), part(column_axes)};
}

std::string SplitAxes::Places::offset(Source& source) const {
  std::string text = source.flat_offset(rows.sizes, rows.strides, "row");
  text += " + ";
  return text += source.flat_offset(columns.sizes, columns.strides, "column");
}

std::string SplitAxes::Places::access(Source& source, std::string_view call, std::string_view pointer,
                                      bool along_columns, int64_t count, std::string_view values) const {
  const Extents &along = (along_columns ? columns : rows).strides,
                &across = (along_columns ? rows : columns).strides;
  Extents strides(across.size() + along.size());
  std::ranges::copy(along, std::ranges::copy(across, strides.begin()).out);
  return source.access(call, {pointer, operand, strides, offset(source)}, strides.size() - 1, count, values);
}

}  // namespace ridgeline::cuda
