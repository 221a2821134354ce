#include "builder/clipping.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ridgeline {
namespace {

using Bins = std::vector<Distribution::Bin>;

/// Sizes to clip at are tried down to this many halvings of the largest, with this many to each.
constexpr int halvings = 5;
constexpr int tries_a_halving = 16;
/// `entropy` compares the distribution and its levels on this many cells to a level.
constexpr size_t cells_a_level = 8;

LevelRange within(const LevelRange& whole, double size) {
  return {std::max(whole.low, -size), std::min(whole.high, size)};
}

double squared_error(const Bins& bins, const LevelRange& range) {
  const double rounding = range.step() * range.step() / 12;
  double total = 0;
  for (const Distribution::Bin& bin : bins) {
    const double value = (bin.low + bin.high) / 2;
    const double cut = value - std::clamp(value, range.low, range.high);
    total += static_cast<double>(bin.count) * (cut != 0 ? cut * cut : std::min(rounding, value * value));
  }
  return total;
}

/// The Kullback-Leibler divergence between the distribution, with what is clipped moved to the range's ends,
/// and the unclipped part of it spread evenly over the occupied cells of each level.
double divergence(const Bins& bins, const LevelRange& range) {
  constexpr size_t count = 256 * cells_a_level;
  const double width = (range.high - range.low) / count;
  std::vector<double> kept(count);
  double below = 0, above = 0;
  for (const Distribution::Bin& bin : bins) {
    const double from = (bin.low - range.low) / width, to = (bin.high - range.low) / width;
    const double density = static_cast<double>(bin.count) / (to - from);
    below += density * (std::min(to, 0.0) - std::min(from, 0.0));
    above += density * (std::max<double>(to, count) - std::max<double>(from, count));
    for (auto cell = static_cast<size_t>(std::max(from, 0.0)); cell < count && cell < to; ++cell) {
      kept[cell] += density * (std::min<double>(to, cell + 1) - std::max<double>(from, cell));
    }
  }
  std::vector<double> clipped = kept;
  clipped.front() += below;
  clipped.back() += above;

  const double kept_total = std::reduce(kept.begin(), kept.end());
  const double total = kept_total + below + above;
  double sum = 0;
  for (size_t first = 0; first < count; first += cells_a_level) {
    const std::span cells = std::span(clipped).subspan(first, cells_a_level);
    const double mass = std::reduce(kept.begin() + first, kept.begin() + first + cells_a_level);
    const auto occupied = std::ranges::count_if(cells, [](double cell) { return cell > 0; });
    for (const double cell : cells) {
      // A level that only clipped values reach still counts as half an element.
      if (cell > 0)
        sum += cell / total * std::log(cell / total * kept_total * occupied / (mass > 0 ? mass : 0.5));
    }
  }
  return kept_total > 0 ? sum : INFINITY;
}

double size_at_percentile(const Bins& bins, double percentile) {
  int64_t total = 0;
  for (const Distribution::Bin& bin : bins) total += bin.count;
  int64_t seen = 0;
  for (const Distribution::Bin& bin : bins) {
    seen += bin.count;
    if (100.0 * seen >= percentile * total) return std::max(-bin.low, bin.high);
  }
  return 0;
}

}  // namespace

LevelRange clipped_range(const Distribution& distribution, std::string_view method, double percentile) {
  LevelRange whole;
  for (const Distribution::Channel& channel : distribution.channels()) {
    whole = {std::min<double>(whole.low, channel.low), std::max<double>(whole.high, channel.high)};
  }
  const Bins bins = distribution.bins();
  if (method == "max" || bins.empty()) return whole;
  if (method == "percentile") return within(whole, size_at_percentile(bins, percentile));

  const auto cost = method == "entropy" ? divergence : squared_error;
  LevelRange best = whole;
  double least = cost(bins, whole);
  for (int i = 1; i <= halvings * tries_a_halving; ++i) {
    const LevelRange range =
        within(whole, std::max(-whole.low, whole.high) * std::exp2(-1.0 * i / tries_a_halving));
    if (const double own = cost(bins, range); own < least) {
      least = own;
      best = range;
    }
  }
  return best;
}

}  // namespace ridgeline
