#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/tensor.h"
#include "measure/boxes.h"
#include "measure/classes.h"

namespace ridgeline {

/// `custom` is a user's own function of all the outputs together.
enum class Metric : uint8_t { rel_l2, l0, l1, l2, linf, cos, top1, boxes, accuracy, kl, custom };
/// How many Ridgeline computes itself: all but `custom`.
constexpr size_t metric_count = static_cast<size_t>(Metric::custom);
std::span<const std::string_view> names_of(Metric);
/// If there is none of that name, a UserError that suggests the nearest.
Metric metric_named(std::string_view name);

/// Whether its loss is a share of all the samples' rows together, which means nothing on one input.
constexpr bool is_share_of_rows(Metric metric) {
  return metric == Metric::top1 || metric == Metric::boxes || metric == Metric::accuracy;
}

/// `l0` counts the elements with |y - r| > atol + rtol * |r|.
struct Closeness {
  double atol = 1e-5;
  double rtol = 1e-5;
};

/// One output's loss under every metric, gathered a sample at a time in constant memory.
///
/// A NaN or an infinity that both tensors have in one place agrees, and counts for nothing. One that only
/// one of them has makes the loss infinite, as does a shape that differs. Integers are subtracted exactly.
class LossMeter {
 public:
  explicit LossMeter(Metric metric, Closeness closeness = {}) : metric_(metric), closeness_(closeness) {}

  /// `matched` is what `box_losses` gives for this output. Without it, `boxes` is the same as `rel-l2`.
  /// Until it has had a `score`, `accuracy` is the same as `top1`, which is the most that it could be.
  void add(const Tensor& output, const Tensor& reference, const std::optional<BoxLoss>& matched = {},
           const LabelScore& score = {});
  /// As if it had also been given what `other` was.
  void merge(const LossMeter& other);
  /// The worst sample's loss; for some metrics, a share of all rows. It is never NaN, and 0 for equal
  /// tensors. `custom` is a UserError.
  double loss(Metric metric) const;
  /// Under the metric that it was made with.
  double loss() const { return loss(metric_); }
  /// How many rows `top1` is a share of.
  int64_t rows() const { return rows_; }
  /// The largest error, as a multiple of what `l0` lets pass.
  double farthest() const { return farthest_; }
  /// The two parts of `boxes`: the samples that held detections, and the worst `rel-l2` of the others.
  const BoxLoss& matched() const { return matched_; }
  double unmatched() const { return worst_[static_cast<size_t>(Metric::boxes)]; }
  const LabelScore& score() const { return score_; }
  /// In words, how the first output whose shape was not its reference's differed. Empty if none did.
  const std::string& shape_difference() const { return shape_difference_; }

 private:
  /// All that compares the elements in one place.
  void add_in_place(const Tensor& output, const Tensor& reference);

  Metric metric_;
  Closeness closeness_;
  std::array<double, metric_count> worst_{};
  double farthest_ = 0;
  int64_t rows_ = 0;
  int64_t wrong_rows_ = 0;
  BoxLoss matched_;
  LabelScore score_;
  std::string shape_difference_;
};

}  // namespace ridgeline
