#include "measure/bound.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/math/distributions/non_central_t.hpp>
#include <boost/math/distributions/normal.hpp>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/special_functions/beta.hpp>
#include <cmath>

namespace ridgeline {
namespace {

namespace math = boost::math;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A few samples may agree by chance. So a small spread is pooled with that of this many imagined ones, whose
/// logarithms scatter as those of trained models' losses do.
constexpr double imagined_samples = 4;
constexpr double imagined_spread = 0.25;
/// Fewer samples than this are likely to miss a rare kind of input that loses far more than the rest, such as
/// a sentence of one word.
constexpr double telling_samples = 75;
/// More samples than this are counted as this many, where they would narrow the bound by under 1%.
constexpr double most_counted = 1e5;

/// An output with no more distinct values than this may be resting at its limits.
constexpr size_t most_limits = 2;

/// The chance that luck flatters one route's bound. It shrinks with the rivals, so that at the default margin
/// at most one of them is expected to be flattered.
double chance_of_luck(const Caution& caution) {
  const auto tail = [](double margin) { return cdf(complement(math::normal(), std::min(margin, 6.0))); };
  return tail(caution.margin) / std::max(1.0, static_cast<double>(caution.rivals) * tail(default_margin));
}

/// How many standard deviations above the mean the `bound_coverage` quantile of a normal distribution may
/// lie.
double tolerance_factor(double count, double freedom, const Caution& caution) {
  const double root = std::sqrt(std::min(count, most_counted));
  const math::non_central_t distribution(std::min(freedom, most_counted),
                                         quantile(math::normal(), bound_coverage) * root);
  return quantile(complement(distribution, std::max(chance_of_luck(caution), 1e-9))) / root;
}

/// Clopper and Pearson's upper limit on the rate of something that happened `hits` times in `tries`.
double highest_rate(double hits, double tries, const Caution& caution) {
  return hits >= tries ? 1 : math::ibetac_inv(hits + 1, tries - hits, chance_of_luck(caution));
}

/// The rows of one sample may change together. So this raises a limit that was found `by_rows` to what the
/// samples' own `shares` show.
double heeding_samples(double by_rows, const RunningMoments& shares, const Caution& caution) {
  if (shares.count() < 2) return by_rows;
  const auto samples = static_cast<double>(shares.count());
  const double error = std::sqrt(shares.squares() / (samples - 1) / samples);
  const double factor = quantile(complement(math::students_t(samples - 1), chance_of_luck(caution)));
  return std::clamp(shares.mean() + factor * error, by_rows, 1.0);
}

double highest_share(double hits, double rows, const RunningMoments& shares, const Caution& caution) {
  return heeding_samples(highest_rate(hits, rows, caution), shares, caution);
}

/// An upper limit on the rate of lost rows less that of gained ones. It adds the margins of the two rates as
/// one adds standard deviations. No row is both, so the two rates are negatively correlated.
double highest_drop(const LabelScore& score, const Caution& caution) {
  const auto rows = static_cast<double>(score.rows);
  const double lost = static_cast<double>(score.lost) / rows,
               gained = static_cast<double>(score.gained) / rows;
  const double above = highest_rate(static_cast<double>(score.lost), rows, caution) - lost;
  const double below = highest_rate(rows - static_cast<double>(score.gained), rows, caution) - (1 - gained);
  const double opposition = lost * gained == 0 ? 0 : std::sqrt(lost * gained / ((1 - lost) * (1 - gained)));
  return std::min(lost - gained + std::sqrt(above * above + below * below + 2 * opposition * above * below),
                  1.0);
}

/// How far past the worst of `count` samples a kind of input that they missed may lie. The tail is taken to
/// fall as 1/x under a fit, which clips what it has not seen, and as 1/x^2 under rounding alone.
double unseen_factor(int64_t count, const Caution& caution) {
  const double rarity = std::max(1.0, telling_samples / (static_cast<double>(count) + 1));
  return std::pow(rarity, (caution.risk == Risk::fitting ? 1 : 0.5) * caution.margin / default_margin);
}

}  // namespace

std::string coverage_text(double coverage, bool random_samples) {
  if (coverage >= 1)
    return "The route keeps the model's own arithmetic, so the evidence supports all new inputs.";
  return fmt::format(
      "The evidence supports {:.0f}% of new {}.", std::floor(100 * coverage + 1e-9),
      random_samples ? "random inputs, and says nothing of real ones" : "inputs from the samples' source");
}

void RunningMoments::add(double value) {
  const double before = value - mean_;
  mean_ += before / static_cast<double>(++count_);
  squares_ += before * (value - mean_);
}

void LossSeries::add(double loss) {
  worst_ = std::max(worst_, loss);
  negative_ = negative_ || loss < 0;
  values_.add(std::isfinite(loss) ? loss : values_.mean());
  if (std::isfinite(loss) && loss > 0) logarithms_.add(std::log(loss));
}

double LossSeries::bound(const Caution& caution, bool stepped, double power) const {
  if (!caution.asks_for_bound() || (std::isinf(worst_) && count() > 0)) return worst_;
  const auto samples = static_cast<double>(count());
  if (count() < (negative_ ? 2 : 1)) return infinity;
  if (negative_) {
    // Such a loss has no natural zero, so it is taken to be normal itself.
    const double spread = std::sqrt(values_.squares() / (samples - 1));
    return std::max(worst_, values_.mean() + tolerance_factor(samples, samples - 1, caution) * spread);
  }
  if (worst_ == 0) return !stepped || highest_rate(0, samples, caution) <= 1 - bound_coverage ? 0 : infinity;

  const auto positive = static_cast<double>(logarithms_.count());
  const double freedom = positive - 1 + imagined_samples;
  const double own = positive > 1 ? logarithms_.squares() / (positive - 1) : 0;
  const double pooled =
      (logarithms_.squares() + imagined_samples * std::pow(power * imagined_spread, 2)) / freedom;
  const double spread = std::sqrt(std::max(own, pooled));
  return std::max(std::exp(logarithms_.mean() + tolerance_factor(positive, freedom, caution) * spread),
                  worst_ * std::pow(unseen_factor(count(), caution), power));
}

void SampleLosses::add_held_out(const Tensor& output, const Tensor& reference,
                                const std::optional<BoxLoss>& matched, const LabelScore& score) {
  LossMeter sample(Metric::rel_l2, closeness_);
  sample.add(output, reference, matched, score);
  held_out_.merge(sample);
  if (score.rows > 0) drops_.add(score.drop());
  if (levels_.size() <= most_limits) {
    for (const double value : reference.reals()) {
      if (!std::isnan(value)) levels_.insert(value);
      if (levels_.size() > most_limits) break;
    }
  }
  farthest_.add(sample.farthest());
  for (size_t i = 0; i < metric_count; ++i) {
    const auto metric = static_cast<Metric>(i);
    if (metric != Metric::boxes || !matched) series_[i].add(sample.loss(metric));
  }
  if (matched && matched->boxes > 0) box_shares_.add(matched->share());
  far_shares_.add(std::max(sample.loss(Metric::l0), 1 / std::max(static_cast<double>(output.count()), 1.0)));
}

void SampleLosses::add_fitted(const Tensor& output, const Tensor& reference,
                              const std::optional<BoxLoss>& matched, const LabelScore& score) {
  LossMeter sample(Metric::rel_l2, closeness_);
  sample.add(output, reference, matched, score);
  fitted_.merge(sample);
}

bool SampleLosses::is_stepped() const {
  return response_ == Response::stepped || (response_ == Response::smooth && levels_.size() <= most_limits);
}

double SampleLosses::loss(Metric metric) const {
  return std::max(fitted_.loss(metric), held_out_.loss(metric));
}

double SampleLosses::boxes_bound(const Caution& caution) const {
  const LossSeries& plain = series_[static_cast<size_t>(Metric::boxes)];
  if (held_out_count() == 0) return infinity;
  const double of_plain = plain.count() > 0 ? plain.bound(caution, is_stepped()) : 0;
  const BoxLoss& matched = held_out_.matched();
  if (plain.count() == held_out_count() || (matched.lost == 0 && is_untouched())) return of_plain;
  return std::max(of_plain, highest_share(matched.lost, matched.boxes, box_shares_, caution));
}

double SampleLosses::bound(Metric metric, const Caution& caution) const {
  const double seen = loss(metric);
  if (!caution.asks_for_bound() || std::isinf(seen)) return seen;
  const LossSeries& series = series_[static_cast<size_t>(metric)];
  double found = 0;
  if (metric == Metric::accuracy && held_out_.score().rows > 0) {
    found = is_untouched() ? 0 : heeding_samples(highest_drop(held_out_.score(), caution), drops_, caution);
  } else if (metric == Metric::top1 || metric == Metric::accuracy) {
    const auto rows = static_cast<double>(held_out_.rows());
    found = is_untouched() ? 0 : highest_share(held_out_.loss(metric) * rows, rows, series.values(), caution);
  } else if (metric == Metric::boxes) {
    found = boxes_bound(caution);
  } else if (metric == Metric::l0) {
    const double farthest = farthest_.bound(caution, is_stepped());
    found = farthest <= 1                       ? 0
            : std::isinf(farthest) && seen == 0 ? 1
                                                : std::min(far_shares_.bound(caution, is_stepped()), 1.0);
  } else {
    const bool is_squared = metric == Metric::l2 || metric == Metric::cos || metric == Metric::kl;
    found = series.bound(caution, is_stepped(), is_squared ? 2 : 1);
  }
  return std::max(seen, found);
}

}  // namespace ridgeline
