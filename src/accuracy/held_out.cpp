#include "accuracy/held_out.h"

#include <algorithm>
#include <cmath>

namespace ridgeline {

void SampleLosses::add(const Tensor& output, const Tensor& reference) {
  LossMeter sample(Metric::rel_l2, closeness_);
  sample.add(output, reference);
  all_.merge(sample);
  if (is_held_out(count_++)) held_out_.merge(sample);
  for (size_t i = 0; i < metric_count; ++i) {
    const double loss = sample.loss(static_cast<Metric>(i));
    auto& [mean, squares] = spreads_[i];
    const double before = loss - mean;
    mean += before / static_cast<double>(count_);
    squares += before * (loss - mean);
  }
}

double SampleLosses::loss_with_margin(Metric metric, double margin) const {
  const double worst = std::max(loss(metric), held_out_loss(metric));
  if (count_ < 2 || margin == 0 || std::isinf(worst)) return worst;
  const auto count = static_cast<double>(count_);
  const double variance = spreads_[static_cast<size_t>(metric)].squares / (count - 1);
  return worst + margin * std::sqrt(metric == Metric::top1 ? variance / count : variance);
}

}  // namespace ridgeline
