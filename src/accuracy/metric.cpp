#include "accuracy/metric.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Holds every value of T exactly, and sums of their squares without overflow.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 8, long double, double>;

template <class T>
bool non_finite_places_agree(std::span<const T> output, std::span<const T> reference) {
  for (size_t i = 0; i < output.size(); ++i) {
    const Wide<T> y = output[i];
    const Wide<T> r = reference[i];
    if (std::isfinite(y) && std::isfinite(r)) continue;
    if (y != r && !(std::isnan(y) && std::isnan(r))) return false;
  }
  return true;
}

/// Calls `body(y, r)` for each place that is finite.
template <class T, class Body>
void for_finite(std::span<const T> output, std::span<const T> reference, Body body) {
  for (size_t i = 0; i < output.size(); ++i) {
    const Wide<T> r = reference[i];
    if (std::isfinite(r)) body(static_cast<Wide<T>>(output[i]), r);
  }
}

template <class T>
double cosine_loss(std::span<const T> output, std::span<const T> reference) {
  using Real = Wide<T>;
  Real output_squared = 0;
  Real reference_squared = 0;
  Real error_squared = 0;
  for_finite(output, reference, [&](Real y, Real r) {
    output_squared += y * y;
    reference_squared += r * r;
    error_squared += (y - r) * (y - r);
  });
  if (error_squared == 0) return 0;
  if (output_squared == 0 || reference_squared == 0) return 1;
  // By the law of cosines, which keeps the digits that 1 - dot / norms loses when the tensors are close.
  const Real y_norm = std::sqrt(output_squared);
  const Real r_norm = std::sqrt(reference_squared);
  const Real loss = (error_squared - (y_norm - r_norm) * (y_norm - r_norm)) / (2 * y_norm * r_norm);
  return std::clamp<Real>(loss, 0, 2);
}

template <class T>
double sample_loss(Metric metric, Closeness closeness, std::span<const T> output,
                   std::span<const T> reference) {
  using Real = Wide<T>;
  if (metric == Metric::cos) return cosine_loss(output, reference);
  Real absolute = 0;
  Real squared = 0;
  Real largest = 0;
  Real reference_squared = 0;
  int64_t far = 0;
  for_finite(output, reference, [&](Real y, Real r) {
    const Real error = std::abs(y - r);
    absolute += error;
    squared += error * error;
    largest = std::max(largest, error);
    reference_squared += r * r;
    far += error > closeness.atol + closeness.rtol * std::abs(r) ? 1 : 0;
  });
  if (largest == 0) return 0;
  switch (metric) {
    case Metric::l0: return static_cast<double>(far) / output.size();
    case Metric::l1: return absolute / output.size();
    case Metric::l2: return squared / output.size();
    case Metric::linf: return largest;
    default: return reference_squared == 0 ? infinity : std::sqrt(squared / reference_squared);
  }
}

/// The first of the largest, where a NaN is larger than any number, as in NumPy.
template <class T>
size_t argmax(std::span<const T> row) {
  const auto less = [](Wide<T> a, Wide<T> b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  return std::max_element(row.begin(), row.end(), less) - row.begin();
}

/// The length of the last axis that is longer than 1, so that logits of 1x1000x1x1 are one row.
int64_t row_length(const Shape& shape) {
  const auto found = std::find_if(shape.rbegin(), shape.rend(), [](int64_t size) { return size > 1; });
  return found == shape.rend() ? 1 : *found;
}

}  // namespace

std::span<const std::string_view> names_of(Metric) {
  static constexpr std::string_view names[] = {"rel-l2", "l0", "l1", "l2", "linf", "cos", "top1"};
  return names;
}

Metric metric_named(std::string_view name) {
  const auto names = names_of(Metric{});
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Metric>(found - names.begin());
  throw UserError("there is no metric '{}'. Did you mean '{}'? The metrics are {}", name,
                  nearest_name(name, std::vector<std::string>(names.begin(), names.end())),
                  fmt::join(names, ", "));
}

void LossMeter::add(const Tensor& output, const Tensor& reference) {
  if (output.shape() != reference.shape()) {
    worst_ = infinity;
    return;
  }
  if (output.type() != reference.type()) {
    add(output.converted(DType::f64), reference.converted(DType::f64));
    return;
  }
  with_type(output.type(), [&]<class T>(T) {
    const std::span<const T> y = output.elements<T>();
    const std::span<const T> r = reference.elements<T>();
    if (!non_finite_places_agree(y, r)) {
      worst_ = infinity;
    } else if (metric_ != Metric::top1) {
      worst_ = std::max(worst_, sample_loss(metric_, closeness_, y, r));
    } else if (!is_float(output.type())) {
      // Integers are labels: the model has taken the argmax itself.
      rows_ += y.size();
      for (size_t i = 0; i < y.size(); ++i) wrong_rows_ += y[i] != r[i] ? 1 : 0;
    } else {
      const size_t length = row_length(output.shape());
      for (size_t start = 0; start < y.size(); start += length, ++rows_) {
        wrong_rows_ += argmax(y.subspan(start, length)) != argmax(r.subspan(start, length)) ? 1 : 0;
      }
    }
  });
}

double LossMeter::loss() const {
  return std::max(worst_, rows_ == 0 ? 0 : static_cast<double>(wrong_rows_) / static_cast<double>(rows_));
}

}  // namespace ridgeline
