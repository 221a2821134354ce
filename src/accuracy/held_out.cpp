#include "accuracy/held_out.h"

#include <algorithm>
#include <cmath>

namespace ridgeline {

void Spread::add(double value) {
  const double before = value - mean_;
  mean_ += before / static_cast<double>(++count_);
  squares_ += before * (value - mean_);
  next_ = std::max(next_, std::min(highest_, value));
  highest_ = std::max(highest_, value);
}

double Spread::reach() const {
  return std::max(std::sqrt(variance()), count_ >= enough_samples ? highest_ - next_ : 0);
}

void SampleLosses::add(const Tensor& output, const Tensor& reference) {
  LossMeter sample(Metric::rel_l2, closeness_);
  sample.add(output, reference);
  all_.merge(sample);
  if (is_held_out(count_++)) held_out_.merge(sample);
  for (size_t i = 0; i < metric_count; ++i) spreads_[i].add(sample.loss(static_cast<Metric>(i)));
}

double SampleLosses::loss_with_margin(Metric metric, double margin) const {
  const double worst = std::max(loss(metric), held_out_loss(metric));
  if (count_ < 2 || margin == 0 || std::isinf(worst)) return worst;
  const auto count = static_cast<double>(count_);
  const Spread& spread = spreads_[static_cast<size_t>(metric)];
  return worst + margin * (metric == Metric::top1 ? std::sqrt(spread.variance() / count) : spread.reach());
}

void CustomLosses::add(double loss) {
  if (is_held_out(spread_.count())) held_out_ = std::max(held_out_.value_or(loss), loss);
  spread_.add(loss);
}

double CustomLosses::loss_with_margin(double margin) const {
  const double worst = spread_.highest();
  return margin == 0 || std::isinf(worst) ? worst : worst + margin * spread_.reach();
}

}  // namespace ridgeline
