#pragma once

#include <limits>
#include <optional>

#include "accuracy/metric.h"

// Scales, and a choice of layers, that were fitted to the samples flatter them. So some samples are kept out
// of the fit, and a fitted plan is judged with a margin for the spread between samples.

namespace ridgeline {

/// In units of the reach of the samples' losses.
constexpr double default_margin = 3;
/// With fewer samples than this, those held out tell little of new data.
constexpr size_t enough_samples = 16;

/// Every fourth sample is.
constexpr bool is_held_out(size_t index) { return index % 4 == 3; }
constexpr size_t held_out_count(size_t samples) { return samples / 4; }

/// How far a series of values scatters, in constant memory.
class Spread {
 public:
  void add(double value);
  size_t count() const { return count_; }
  double highest() const { return highest_; }
  /// 0 for fewer than two values.
  double variance() const { return count_ < 2 ? 0 : squares_ / static_cast<double>(count_ - 1); }
  /// How far a new value may well lie past the highest: the standard deviation, or else the highest's lead
  /// over the next, if that is more. Among many values an outlier hardly moves the deviation, though it shows
  /// a long tail.
  double reach() const;

 private:
  double mean_ = 0;
  double squares_ = 0;
  double highest_ = -std::numeric_limits<double>::infinity(), next_ = highest_;
  size_t count_ = 0;
};

/// One output's losses over the samples, in constant memory.
class SampleLosses {
 public:
  explicit SampleLosses(Closeness closeness = {}) : closeness_(closeness) {}

  /// The samples are added in their order.
  void add(const Tensor& output, const Tensor& reference);

  /// As a LossMeter gives it, on all the samples or on those held out.
  double loss(Metric metric) const { return all_.loss(metric); }
  double held_out_loss(Metric metric) const { return held_out_.loss(metric); }
  /// The higher of the two, plus `margin` times the reach of the samples' losses. `top1` is a share over
  /// all samples, so there it is that many standard errors.
  double loss_with_margin(Metric metric, double margin) const;

 private:
  Closeness closeness_;
  LossMeter all_{Metric::rel_l2};
  LossMeter held_out_{Metric::rel_l2};
  std::array<Spread, metric_count> spreads_{};
  size_t count_ = 0;
};

/// The same for the losses that a user's own metric gives, which may be negative.
class CustomLosses {
 public:
  void add(double loss);

  /// Nothing if no sample was held out.
  std::optional<double> held_out_loss() const { return held_out_; }
  /// The worst sample's, plus `margin` times their reach. There must have been a sample.
  double loss_with_margin(double margin) const;

 private:
  std::optional<double> held_out_;
  Spread spread_;
};

}  // namespace ridgeline
