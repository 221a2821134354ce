#include "measure/metric.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr double infinite_loss = std::numeric_limits<double>::infinity();

/// Holds every value of T exactly, and sums of their squares without overflow.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 8, long double, double>;

/// Over the places that are finite.
template <class Real>
struct Sums {
  Real absolute = 0;
  Real squared = 0;
  Real largest = 0;
  Real output_squared = 0;
  Real reference_squared = 0;
  int64_t far = 0;
  Real farthest = 0;
};

/// Nothing if a NaN or an infinity does not agree.
template <class T>
std::optional<Sums<Wide<T>>> sums_of(std::span<const T> output, std::span<const T> reference,
                                     Closeness closeness) {
  Sums<Wide<T>> sums;
  for (size_t i = 0; i < output.size(); ++i) {
    const Wide<T> y = output[i];
    const Wide<T> r = reference[i];
    if (!std::isfinite(y) || !std::isfinite(r)) {
      if (y != r && !(std::isnan(y) && std::isnan(r))) return std::nullopt;
      continue;
    }
    const Wide<T> error = std::abs(y - r);
    sums.absolute += error;
    sums.squared += error * error;
    sums.largest = std::max(sums.largest, error);
    sums.output_squared += y * y;
    sums.reference_squared += r * r;
    const Wide<T> allowed = closeness.atol + closeness.rtol * std::abs(r);
    sums.far += error > allowed ? 1 : 0;
    if (error > sums.farthest * allowed) sums.farthest = error / allowed;
  }
  return sums;
}

template <class Real>
double cosine_loss(const Sums<Real>& sums) {
  if (sums.output_squared == 0 || sums.reference_squared == 0) return 1;
  // By the law of cosines, which keeps the digits that 1 - dot / norms loses when the tensors are close.
  const Real y_norm = std::sqrt(sums.output_squared);
  const Real r_norm = std::sqrt(sums.reference_squared);
  const Real loss = (sums.squared - (y_norm - r_norm) * (y_norm - r_norm)) / (2 * y_norm * r_norm);
  return std::clamp<Real>(loss, 0, 2);
}

template <class Real>
double sample_loss(Metric metric, const Sums<Real>& sums, size_t size) {
  if (sums.largest == 0) return 0;
  switch (metric) {
    case Metric::rel_l2:
    case Metric::boxes:
      return sums.reference_squared == 0 ? infinite_loss : std::sqrt(sums.squared / sums.reference_squared);
    case Metric::l0: return static_cast<double>(sums.far) / size;
    case Metric::l1: return sums.absolute / size;
    case Metric::l2: return sums.squared / size;
    case Metric::linf: return sums.largest;
    case Metric::cos: return cosine_loss(sums);
    case Metric::top1:
    case Metric::accuracy:
    case Metric::kl:
    case Metric::custom: break;
  }
  return 0;
}

}  // namespace

std::span<const std::string_view> names_of(Metric) {
  static constexpr std::string_view names[] = {"rel-l2", "l0",    "l1",       "l2", "linf",  "cos",
                                               "top1",   "boxes", "accuracy", "kl", "custom"};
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

void LossMeter::add(const Tensor& output, const Tensor& reference, const std::optional<BoxLoss>& matched,
                    const LabelScore& score) {
  score_.add(score);
  const double before = unmatched();
  add_in_place(output, reference);
  if (!matched) return;
  worst_[static_cast<size_t>(Metric::boxes)] = before;
  matched_.add(*matched);
}

void LossMeter::add_in_place(const Tensor& output, const Tensor& reference) {
  if (output.shape() != reference.shape()) {
    if (shape_difference_.empty()) {
      shape_difference_ = fmt::format("{} where its reference is {}", shape_text(output.shape()),
                                      shape_text(reference.shape()));
    }
    worst_.fill(infinite_loss);
    return;
  }
  if (output.type() != reference.type()) {
    add_in_place(output.converted(DType::f64), reference.converted(DType::f64));
    return;
  }
  with_type(output.type(), [&]<class T>(T) {
    const std::span<const T> y = output.elements<T>();
    const std::span<const T> r = reference.elements<T>();
    const auto sums = sums_of(y, r, closeness_);
    if (!sums) return worst_.fill(infinite_loss);
    for (size_t i = 0; i < metric_count; ++i) {
      worst_[i] = std::max(worst_[i], sample_loss(static_cast<Metric>(i), *sums, y.size()));
    }
    farthest_ = std::max<double>(farthest_, sums->farthest);
    double& divergence = worst_[static_cast<size_t>(Metric::kl)];
    if (sums->largest > 0)
      divergence =
          std::max(divergence, is_float(output.type()) ? mean_divergence(output, reference) : infinite_loss);
    if (!is_float(output.type())) {
      // Integers are labels: the model has taken the argmax itself.
      rows_ += y.size();
      for (size_t i = 0; i < y.size(); ++i) wrong_rows_ += y[i] != r[i] ? 1 : 0;
    } else {
      const size_t length = row_length(output.shape());
      for (size_t start = 0; start < y.size(); start += length, ++rows_) {
        wrong_rows_ += best_class(&y[start], length) != best_class(&r[start], length) ? 1 : 0;
      }
    }
  });
}

void LossMeter::merge(const LossMeter& other) {
  for (size_t i = 0; i < metric_count; ++i) worst_[i] = std::max(worst_[i], other.worst_[i]);
  farthest_ = std::max(farthest_, other.farthest_);
  rows_ += other.rows_;
  wrong_rows_ += other.wrong_rows_;
  matched_.add(other.matched_);
  score_.add(other.score_);
  if (shape_difference_.empty()) shape_difference_ = other.shape_difference_;
}

double LossMeter::loss(Metric metric) const {
  if (metric == Metric::custom) {
    throw UserError("a custom loss needs the function that defines it, which only 'tune' is given");
  }
  const double worst = worst_[static_cast<size_t>(metric)];
  if (metric == Metric::boxes) return std::max(worst, matched_.share());
  if (metric == Metric::accuracy && score_.rows > 0) return std::max(worst, score_.drop());
  if (!is_share_of_rows(metric) || rows_ == 0) return worst;
  return std::max(worst, static_cast<double>(wrong_rows_) / static_cast<double>(rows_));
}

}  // namespace ridgeline
