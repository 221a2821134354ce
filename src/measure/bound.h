#pragma once

#include <limits>
#include <set>
#include <string>

#include "measure/metric.h"

// From the losses on some samples to a bound on the loss of new inputs from the same source. docs/tuning.md
// explains the method, and bench/new_inputs.py checks it on trained models.

namespace ridgeline {

/// The share of new inputs that a bound is for.
constexpr double bound_coverage = 0.99;
/// A bound's confidence, in standard deviations. At 2, luck flatters one route in 44.
constexpr double default_margin = 2;

/// How a route's results differ from the model's.
enum class Risk : uint8_t {
  /// By the order of FP32's rounding, at most. The worst sample then stands for all inputs.
  none,
  /// By coarser rounding, or by approximations.
  rounding,
  /// By scales or a choice of layers that were fitted to the samples, and that another input may not suit.
  fitting
};

struct Caution {
  Risk risk = Risk::none;
  /// 0 asks for the worst sample's loss, and no bound.
  double margin = default_margin;
  /// How many routes with different arithmetic compete. The more there are, the luckier the luckiest is.
  int64_t rivals = 1;

  bool asks_for_bound() const { return risk != Risk::none && margin > 0; }
};

/// The share of new inputs that the worst of `samples` covers, whatever their distribution.
constexpr double coverage_of_worst(int64_t samples) { return static_cast<double>(samples) / (samples + 1.0); }

/// One sentence on what the share `coverage` of new inputs means.
std::string coverage_text(double coverage, bool random_samples);

/// The mean and variance of a series of values, in constant memory.
class RunningMoments {
 public:
  void add(double value);
  int64_t count() const { return count_; }
  double mean() const { return mean_; }
  /// The sum of the squared distances from the mean.
  double squares() const { return squares_; }

 private:
  double mean_ = 0, squares_ = 0;
  int64_t count_ = 0;
};

/// One loss for each sample, in constant memory. A user's own metric may give negative ones.
class LossSeries {
 public:
  void add(double loss);
  int64_t count() const { return values_.count(); }
  double worst() const { return worst_; }
  const RunningMoments& values() const { return values_; }

  /// `power` is 2 for a loss that grows as the square of the error. A loss is `stepped` if it can be 0 on
  /// most inputs and large on the others, as that of a label is. Samples that all lose nothing then prove
  /// little.
  double bound(const Caution& caution, bool stepped, double power = 1) const;

 private:
  RunningMoments values_, logarithms_;
  double worst_ = -std::numeric_limits<double>::infinity();
  bool negative_ = false;
};

/// How an output follows the floats that are computed on the way to it.
enum class Response : uint8_t {
  /// It depends on none, so no route changes it.
  exact,
  smooth,
  /// Through a comparison, rounding or ranking, as a label does.
  stepped
};

/// One output's losses under every metric.
class SampleLosses {
 public:
  explicit SampleLosses(Closeness closeness = {}, Response response = Response::smooth)
      : closeness_(closeness), response_(response) {}

  /// Of an engine that was not fitted to this sample. The last two are as for a LossMeter.
  void add_held_out(const Tensor& output, const Tensor& reference, const std::optional<BoxLoss>& matched = {},
                    const LabelScore& score = {});
  /// Of one that was. No bound lies below this loss, but it is no evidence for new inputs.
  void add_fitted(const Tensor& output, const Tensor& reference, const std::optional<BoxLoss>& matched = {},
                  const LabelScore& score = {});

  int64_t held_out_count() const { return series_[0].count(); }
  bool has_labels() const { return fitted_.score().rows + held_out_.score().rows > 0; }
  /// As a LossMeter gives it, on all that was added or on what was held out.
  double loss(Metric metric) const;
  double held_out_loss(Metric metric) const { return held_out_.loss(metric); }
  /// Never less than `loss`. Under `top1` it bounds the share of all new labels that change, under
  /// `boxes` the share of all new detections that is lost, and under `accuracy` its drop on all new inputs.
  double bound(Metric metric, const Caution& caution) const;
  /// As a LossMeter gives it.
  const std::string& shape_difference() const {
    return (held_out_.shape_difference().empty() ? fitted_ : held_out_).shape_difference();
  }

 private:
  double boxes_bound(const Caution& caution) const;
  /// Whether the samples show that the route leaves this output as it is.
  bool is_untouched() const { return farthest_.worst() == 0 && !is_stepped(); }

  /// A smooth output that the samples all drive to its limits, as they may a ReLU or a clip, counts too.
  bool is_stepped() const;

  Closeness closeness_;
  Response response_;
  /// The first few distinct values of the references.
  std::set<double> levels_;
  LossMeter fitted_{Metric::rel_l2}, held_out_{Metric::rel_l2};
  /// That of `boxes` has only the samples that held no detections.
  std::array<LossSeries, metric_count> series_{};
  /// The share that was lost, of each sample that had a box on either side.
  RunningMoments box_shares_;
  /// The drop in accuracy, with its sign, of each sample that had a label.
  RunningMoments drops_;
  /// Each sample's LossMeter::farthest.
  LossSeries farthest_;
  /// Each sample's `l0`, as if at least one element were far. It bounds `l0` once `farthest_` may pass 1.
  LossSeries far_shares_;
};

}  // namespace ridgeline
