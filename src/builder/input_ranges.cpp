#include "builder/input_ranges.h"

#include <fmt/format.h>

#include <cmath>
#include <ranges>

#include "base/log.h"

namespace ridgeline {
namespace {

constexpr int bands_a_doubling = 4;
/// Outliers are this many times as large as the next item, and are at most a quarter of all. Past the second
/// gap they may be half.
constexpr double outlying_gap = 8, absurd_gap = 1e6;
/// A call may pass the samples' range by this share of its width. Clipping costs much, so it is small.
constexpr double range_margin = 0.125;
/// An item of this share of the smallest sample's size has about twice its error.
constexpr double smallest_share = 0.5;

int band_of(double peak) {
  return static_cast<int>(std::floor(bands_a_doubling * std::min(std::log2(peak), 2e3)));
}

}  // namespace

void InputRanges::Band::merge(const Band& other) {
  count += other.count;
  extremes.merge(other.extremes);
  least_peak = std::min(least_peak, other.least_peak);
}

InputRanges::InputRanges(const Graph& graph, size_t count, const Inputs& inputs) {
  for (const Port& port : graph.inputs) inputs_.push_back({port.name});
  std::vector<Extremes> items;
  for (size_t index = 0; index < count; ++index) {
    const std::vector<Tensor> sample = inputs(index);
    for (const Tensor& input : sample) elements_ += static_cast<double>(input.count());
    if (index == 0) first_elements_ = elements_;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!holds_magnitudes(sample[i].type())) continue;
      find_extremes(view_of(sample[i]), items);
      for (const Extremes& item : items) {
        if (item.peak() > 0)
          inputs_[i].bands[band_of(item.peak())][fold_of(index)].merge({1, item, item.peak()});
      }
    }
  }
  std::ranges::for_each(inputs_, find_outliers);
}

void InputRanges::find_outliers(Input& input) {
  std::vector<Band> bands;
  int64_t total = 0;
  for (const auto& folds : std::views::values(input.bands)) {
    Band& band = bands.emplace_back();
    for (const Band& fold : folds) band.merge(fold);
    total += band.count;
  }
  int64_t below = 0;
  for (size_t i = 0; i + 1 < bands.size(); ++i) {
    if (2 * below < total) input.usual_peak = bands[i].extremes.peak();
    below += bands[i].count;
    const double usual = bands[i].extremes.peak(), next = bands[i + 1].least_peak;
    const int64_t above = total - below;
    if (next < outlying_gap * usual || above > total / (next < absurd_gap * usual ? 4 : 2)) continue;
    log::warning(fmt::format(
        "in {} of the samples' {} items, input '{}' reaches {:.3g}, where the others stay within {:.3g}. "
        "The 8-bit scales are fitted to the others",
        above, total, input.name, bands.back().extremes.peak(), usual));
    input.outlying_peak = next;
    input.bands.erase(input.bands.find(band_of(next)), input.bands.end());
    return;
  }
}

std::vector<InputBounds> InputRanges::bounds(size_t left_out) const {
  std::vector<InputBounds> all;
  for (const Input& input : inputs_) {
    Band seen;
    for (const auto& folds : std::views::values(input.bands)) {
      for (size_t fold = 0; fold < fold_count; ++fold) {
        if (fold != left_out) seen.merge(folds[fold]);
      }
    }
    const auto [low, high] = seen.extremes;
    const double margin = range_margin * (high - low);
    const bool has_size = std::isfinite(seen.least_peak);
    all.push_back({input.name, low - margin, high + margin, has_size ? smallest_share * seen.least_peak : 0});
  }
  return all;
}

std::vector<Tensor> InputRanges::tamed(std::vector<Tensor> inputs) const {
  std::vector<Extremes> items;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs_[i];
    if (!input.outlying_peak) continue;
    const auto is_outlier = [&](const Extremes& item) { return item.peak() >= *input.outlying_peak; };
    find_extremes(view_of(inputs[i]), items);
    if (std::ranges::none_of(items, is_outlier)) continue;
    std::vector<double> values = inputs[i].reals();
    const size_t length = values.size() / items.size();
    for (size_t k = 0; k < values.size(); ++k) {
      const Extremes& item = items[k / length];
      if (!is_outlier(item)) continue;
      values[k] =
          input.usual_peak * (std::isinf(values[k]) ? std::copysign(1, values[k]) : values[k] / item.peak());
    }
    inputs[i] = Tensor::of_reals(inputs[i].type(), inputs[i].shape(), values);
  }
  return inputs;
}

}  // namespace ridgeline
