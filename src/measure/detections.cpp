#include "measure/detections.h"

#include <algorithm>
#include <cmath>

namespace ridgeline {
namespace {

constexpr int64_t corner_columns = 4;
/// A row this long may start with the index of its image.
constexpr int64_t indexed_columns = 7;

bool is_whole(const Tensor& tensor, const DetectionField& field) {
  for (int64_t i = field.start, end = tensor.count(); i < end; i += field.stride) {
    const double value = tensor.real_at(i);
    if (value != std::floor(value)) return false;
  }
  return true;
}

/// A NaN is let through, so that the match can refuse it.
bool has_corners(const Tensor& tensor, int64_t stride, int64_t start) {
  for (int64_t i = start, end = tensor.count(); i < end; i += stride) {
    if (tensor.real_at(i + 2) < tensor.real_at(i) || tensor.real_at(i + 3) < tensor.real_at(i + 1))
      return false;
  }
  return true;
}

/// The axes of `shape` that follow `lead`, if it starts so.
std::optional<Shape> axes_after(const Shape& shape, const Shape& lead) {
  if (shape.size() < lead.size() || !std::equal(lead.begin(), lead.end(), shape.begin())) return std::nullopt;
  return Shape(shape.begin() + std::ssize(lead), shape.end());
}

/// How many elements each detection has in an output that has the layout's rows, and else 0.
int64_t width_under(const DetectionLayout& layout, const Shape& output, const Shape& reference) {
  const auto width = [&](const Shape& output_lead, const Shape& reference_lead) {
    const std::optional<Shape> rest = axes_after(output, output_lead);
    return rest && rest == axes_after(reference, reference_lead) ? element_count(*rest) : 0;
  };
  const int64_t batched = width({layout.images, layout.output_rows}, {layout.images, layout.reference_rows});
  return batched > 0 || layout.images != 1 ? batched : width({layout.output_rows}, {layout.reference_rows});
}

}  // namespace

std::optional<DetectionLayout> detection_layout(std::span<const Tensor> outputs,
                                                std::span<const Tensor> references, size_t index,
                                                const std::vector<bool>& unclaimed) {
  const Tensor& reference = references[index];
  const Shape& ours = outputs[index].shape();
  const Shape& theirs = reference.shape();
  const size_t rank = theirs.size();
  if ((rank != 2 && rank != 3) || ours.size() != rank || (rank == 3 && ours[0] != theirs[0]))
    return std::nullopt;
  const int64_t columns = theirs.back();
  DetectionLayout layout{rank == 3 ? theirs[0] : 1, ours[rank - 2], theirs[rank - 2]};
  if (columns < corner_columns || columns > indexed_columns || ours.back() != columns ||
      reference.type() == DType::boolean ||
      std::max(layout.output_rows, layout.reference_rows) > most_detections) {
    return std::nullopt;
  }

  const auto is_class = [&](const DetectionField& field) {
    return field.width == 1 && is_whole(references[field.output], field) &&
           is_whole(outputs[field.output], field);
  };
  const bool indexed =
      columns == indexed_columns && is_class({index, columns}) && has_corners(reference, columns, 1);
  if (!indexed && !has_corners(reference, columns, 0)) return std::nullopt;
  const int64_t start = indexed ? 1 : 0;
  layout.corners = {index, columns, start, corner_columns};

  for (int64_t column = 0; column < columns; ++column) {
    if (column < start || column >= start + corner_columns) layout.fields.push_back({index, columns, column});
  }
  for (size_t other = 0; other < outputs.size(); ++other) {
    if (other == index || !unclaimed[other]) continue;
    const int64_t width = width_under(layout, outputs[other].shape(), references[other].shape());
    if (width > 0) layout.fields.push_back({other, width, 0, width});
  }
  for (DetectionField& field : layout.fields) field.is_class = is_class(field);
  return layout;
}

}  // namespace ridgeline
