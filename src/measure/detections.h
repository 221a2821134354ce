#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"

// Which of a model's outputs are detections, and where the parts of each lie. It is told from one sample's
// shapes and values, since names and ONNX say nothing of it.

namespace ridgeline {

/// More rows than this in one image are a detector's raw head, whose order is fixed.
constexpr int64_t most_detections = 10'000;

/// Some columns of one output, which has a row for each detection.
struct DetectionField {
  size_t output = 0;
  /// The length of a row, and which of its columns these are.
  int64_t stride = 1, start = 0, width = 1;
  /// One whole number for each detection, on both sides: a class or the index of an image.
  bool is_class = false;

  int64_t at(int64_t row) const { return row * stride + start; }
};

struct DetectionLayout {
  int64_t images = 1;
  /// For each image, padding included.
  int64_t output_rows = 0, reference_rows = 0;
  /// The low corner and then the high one.
  DetectionField corners;
  /// The other columns of that output, and every other output that has its rows on both sides.
  std::vector<DetectionField> fields;
};

/// Nothing unless output `index` is N x C or B x N x C, C is 4 to 7, and every row of its reference holds two
/// corners in order. Only the outputs that are `unclaimed` become fields.
std::optional<DetectionLayout> detection_layout(std::span<const Tensor> outputs,
                                                std::span<const Tensor> references, size_t index,
                                                const std::vector<bool>& unclaimed);

}  // namespace ridgeline
