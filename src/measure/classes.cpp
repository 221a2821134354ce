#include "measure/classes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/strides.h"

namespace ridgeline {
namespace {

/// The axis of an output's classes. Sizes of 1 may be left out or added.
size_t class_axis(const Shape& output, const Shape& labels) {
  for (size_t axis = output.size(); axis-- > 0;) {
    Shape rest = output;
    rest.erase(rest.begin() + static_cast<int64_t>(axis));
    if (output[axis] > 1 && without_ones(rest) == without_ones(labels)) return axis;
  }
  throw UserError(
      "its labels have shape {}, and its scores {}. The labels must lack just the axis of the classes, of "
      "which there must be at least two",
      shape_text(labels), shape_text(output));
}

/// The class of each row.
std::vector<int64_t> classes_of(const Tensor& tensor, const Tensor& labels) {
  std::vector<int64_t> classes;
  if (!is_float(tensor.type())) {
    if (without_ones(tensor.shape()) != without_ones(labels.shape())) {
      throw UserError("its labels have shape {}, but it gives classes of shape {}",
                      shape_text(labels.shape()), shape_text(tensor.shape()));
    }
    const Tensor wide = tensor.converted(DType::i64);
    return {wide.elements<int64_t>().begin(), wide.elements<int64_t>().end()};
  }
  const Shape& shape = tensor.shape();
  const size_t axis = class_axis(shape, labels.shape());
  const int64_t count = shape[axis];
  const int64_t inner = element_count(Shape(shape.begin() + static_cast<int64_t>(axis) + 1, shape.end()));
  for (const int64_t label : labels.elements<int64_t>()) {
    if (label >= count) throw UserError("a label is {}, but it has only {} classes, from 0", label, count);
  }
  with_type(tensor.type(), [&]<class T>(T) {
    for (int64_t row = 0; row < labels.count(); ++row)
      classes.push_back(
          best_class(&tensor.elements<T>()[row / inner * count * inner + row % inner], count, inner));
  });
  return classes;
}

/// Finds one row's divergence after another.
class Divergence {
 public:
  /// With p the reference's distribution and d the logits' errors less their mean under p, it is
  /// log(sum(p * exp(d))). This form keeps its digits however small the errors are.
  template <class T>
  double of(std::span<const T> output, std::span<const T> reference) {
    double top = -INFINITY;
    for (const double logit : reference) top = std::isfinite(logit) ? std::max(top, logit) : top;
    terms_.clear();
    double total = 0, mean_error = 0;
    for (size_t i = 0; i < reference.size(); ++i) {
      const double logit = reference[i];
      if (!std::isfinite(logit)) continue;
      const double lead = logit - top, error = output[i] - logit;
      const double weight = lead < least_lead ? 0 : std::exp(static_cast<float>(lead));
      terms_.push_back({lead, weight, error});
      total += weight, mean_error += weight * error;
    }
    if (terms_.empty()) return 0;
    mean_error /= total;
    double excess = 0, largest = 0;
    for (const auto [lead, weight, error] : terms_) {
      const double d = error - mean_error;
      largest = std::max(largest, lead + d);
      excess += std::abs(d) < small_error
                    ? weight * d * d * (1.0 / 2 + d * (1.0 / 6 + d * (1.0 / 24 + d / 120)))
                    : std::exp(lead + d) - weight * (1 + d);
    }
    if (std::isfinite(excess)) return std::log1p(std::max(excess, 0.0) / total);
    double sum = 0;
    for (const auto [lead, weight, error] : terms_) sum += std::exp(lead + (error - mean_error) - largest);
    return std::isfinite(largest) ? largest + std::log(sum / total) : INFINITY;
  }

 private:
  /// Below the first, a float's exponential is 0. Below the second, four terms of its series are exact to
  /// 1e-6.
  static constexpr double least_lead = -87, small_error = 0.125;
  struct Term {
    double lead, weight, error;
  };
  std::vector<Term> terms_;
};

template <class T>
double divergence_of_rows(std::span<const T> output, std::span<const T> reference, size_t length) {
  Divergence divergence;
  if (length == 1) return divergence.of<T>(std::array<T, 2>{output[0], 0}, std::array<T, 2>{reference[0], 0});
  double sum = 0;
  for (size_t first = 0; first < output.size(); first += length)
    sum += divergence.of(output.subspan(first, length), reference.subspan(first, length));
  return sum * static_cast<double>(length) / static_cast<double>(output.size());
}

}  // namespace

LabelScore LabelScore::of(const Tensor& output, const Tensor& reference, const Tensor& labels) {
  const Tensor wide = labels.converted(DType::i64);
  const std::vector<int64_t> given = classes_of(output, wide), wanted = classes_of(reference, wide);
  LabelScore score;
  for (size_t row = 0; row < given.size(); ++row) {
    const int64_t label = wide.elements<int64_t>()[row];
    const bool is_right = given[row] == label, was_right = wanted[row] == label;
    if (label >= 0)
      score.add({1, was_right ? 1 : 0, was_right && !is_right ? 1 : 0, is_right && !was_right ? 1 : 0});
  }
  return score;
}

void LabelScore::add(const LabelScore& other) {
  rows += other.rows, reference_right += other.reference_right;
  lost += other.lost, gained += other.gained;
}

int64_t row_length(const Shape& shape) {
  const auto found = std::find_if(shape.rbegin(), shape.rend(), [](int64_t size) { return size > 1; });
  return found == shape.rend() ? 1 : *found;
}

std::vector<int64_t> top_classes(const Tensor& output) {
  if (!is_float(output.type())) return output.integers();
  const std::vector<double> scores = output.reals();
  const int64_t length = row_length(output.shape());
  std::vector<int64_t> classes;
  for (int64_t start = 0; start < std::ssize(scores); start += length)
    classes.push_back(best_class(scores.data() + start, length));
  return classes;
}

double mean_divergence(const Tensor& output, const Tensor& reference) {
  if (output.count() == 0) return 0;
  const size_t length = row_length(output.shape());
  if (output.type() == DType::f64)
    return divergence_of_rows<double>(output.elements<double>(), reference.elements<double>(), length);
  const Tensor y = output.converted(DType::f32), r = reference.converted(DType::f32);
  return divergence_of_rows<float>(y.elements<float>(), r.elements<float>(), length);
}

}  // namespace ridgeline
