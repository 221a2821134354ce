#pragma once

#include <span>

#include "base/tensor.h"

// Outputs that score classes: their labels, and the distributions that their logits stand for.

namespace ridgeline {

/// How an output and its reference fare on the rows that have a label.
struct LabelScore {
  int64_t rows = 0, reference_right = 0;
  /// The rows that only the reference gets right, and those that only the output does.
  int64_t lost = 0, gained = 0;

  /// A float tensor's class is its largest score along the axis that `labels` lack. An integer is a class
  /// itself. A negative label is none. Labels that do not fit are a UserError.
  static LabelScore of(const Tensor& output, const Tensor& reference, const Tensor& labels);

  void add(const LabelScore& other);
  /// These have at least one row. The drop is negative if the output is the better.
  double reference_accuracy() const {
    return static_cast<double>(reference_right) / static_cast<double>(rows);
  }
  double accuracy() const { return reference_accuracy() - drop(); }
  double drop() const { return static_cast<double>(lost - gained) / static_cast<double>(rows); }
};

/// The length of the last axis that is longer than 1, so that logits of 1x1000x1x1 are one row.
int64_t row_length(const Shape& shape);

/// The first of the largest of `count` scores that lie `stride` apart. A NaN is larger than any number, as in
/// NumPy.
template <class T>
int64_t best_class(const T* scores, int64_t count, int64_t stride = 1) {
  int64_t place = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T score = scores[i * stride];
    if (score != score) return i;  // NOLINT(misc-redundant-expression)
    if (score > scores[place * stride]) place = i;
  }
  return place;
}

/// What `top1` compares: the elements if they are integers, and else each row's best class.
std::vector<int64_t> top_classes(const Tensor& output);

/// The mean over the rows of KL(softmax(reference) || softmax(output)), in nats. A lone logit is set against
/// 0. Places where the reference is not finite are left out. The two are floats of one shape.
double mean_divergence(const Tensor& output, const Tensor& reference);

}  // namespace ridgeline
